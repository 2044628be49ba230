//! A user's name and password, and the Secret from which an app takes them.

use k8s_openapi::api::core::v1 as core;
use millstream_client::Client;
use millstream_resources::{Change, Declared, DeclaredQuota, DeclaredUser, Grant, Password, Plan};
use millstream_security::{Secret, random_token};
use serde_json::Value;

use crate::api::Quota;
use crate::owned::{entries, secret_with};
use crate::problem::{Outcome, Problem};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: Secret,
}

impl Login {
    /// With the password in `secret`, or else a new one.
    pub(crate) fn of(user: &str, secret: Option<&core::Secret>) -> Outcome<Self> {
        let given = secret.and_then(|it| entries(it).get("password").copied());
        // `echo` and editors add a line end, which a client that reads the file drops too.
        let password =
            given.map_or_else(random_token, |it| it.trim_end_matches(['\r', '\n']).into());
        if password.is_empty()
            || !password.chars().all(|c| c.is_ascii_graphic() && !r#""\"#.contains(c))
        {
            return Err(Problem::impossible(format!(
                "the password in the Secret of {user} must be ASCII without spaces, quotes or backslashes; remove it to get a new one"
            )));
        }
        Ok(Self { user: user.into(), password: Secret::new(password) })
    }

    pub(crate) fn secret(&self, bootstrap: &str, ca: &str) -> Value {
        let (user, password) = (&self.user, self.password.expose());
        let properties = format!(
            "bootstrap.servers={bootstrap}\n\
             security.protocol=SASL_SSL\n\
             sasl.mechanism=SCRAM-SHA-512\n\
             sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
             username=\"{user}\" password=\"{password}\";\n\
             ssl.truststore.type=PEM\n\
             ssl.truststore.certificates={}\n",
            Vec::from_iter(ca.lines()).join("\\n")
        );
        secret_with([
            ("bootstrap", bootstrap),
            ("username", user),
            ("password", password),
            ("ca.crt", ca),
            ("client.properties", &properties),
        ])
    }

    /// What gives the cluster this user, with these rights and no others.
    pub(crate) async fn changes(
        &self,
        client: &Client,
        acls: &[Grant],
        quota: Option<Quota>,
    ) -> Outcome<Vec<Change>> {
        let user =
            DeclaredUser { password: Some(Password(self.password.clone())), password_file: None };
        let quota = quota.map(|Quota { produce, consume }| DeclaredQuota {
            user: Some(self.user.clone()),
            client_id: None,
            produce,
            consume,
        });
        let declared = Declared {
            topics: None,
            users: Some([(self.user.clone(), Some(user))].into()),
            acls: Some(
                acls.iter().map(|it| Grant { user: self.user.clone(), ..it.clone() }).collect(),
            ),
            quotas: Some(Vec::from_iter(quota)),
        };
        let Plan { changes, removals, .. } = Plan::for_user(client, &self.user, &declared).await?;
        Ok([changes, removals].concat())
    }
}

/// What takes a user away, with its rights.
pub(crate) async fn removal(client: &Client, user: &str) -> Outcome<Vec<Change>> {
    let nothing =
        Declared { topics: None, users: Some([].into()), acls: Some(vec![]), quotas: Some(vec![]) };
    Ok(Plan::for_user(client, user, &nothing).await?.removals)
}
