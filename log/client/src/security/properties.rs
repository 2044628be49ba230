//! Security from a properties file of Kafka's Java client or of librdkafka.

use std::collections::BTreeMap;
use std::path::Path;

use java_properties::PropertiesIter;
use millstream_security::{Pem, Secret, TlsFiles};
use regex_lite::Regex;

use super::login::OAUTHBEARER;
use super::{Login, Security};
use crate::{Error, Result};

struct Properties(BTreeMap<String, String>);

/// The parts of a login that come from elsewhere, and take the place of a file's.
#[derive(Clone, Default)]
pub(super) struct Given {
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub mechanism: Option<String>,
    pub token_file: Option<String>,
}

pub(super) fn read(path: &Path, given: &mut Given) -> Result<Security> {
    let text = Secret::from_file(path).map_err(Error::invalid)?;
    parse(text.expose(), given).map_err(|error| error.context(path.display()))
}

/// It takes from `given` what it has used.
fn parse(text: &str, given: &mut Given) -> Result<Security> {
    let mut all = BTreeMap::new();
    let mut lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    // Its own message may quote the line.
    lines.read_into(|key, value| drop(all.insert(key, value))).map_err(|error| {
        Error::invalid(format_args!("line {} is not KEY=VALUE", error.line_number().unwrap_or(1)))
    })?;
    let properties = Properties(all);
    let (has_tls, has_login) =
        match properties.get("security.protocol").map(str::to_uppercase).as_deref() {
            None if properties
                .0
                .keys()
                .any(|key| key.starts_with("sasl.") || key.starts_with("ssl.")) =>
            {
                return Err(Error::invalid(
                    "it lacks security.protocol, without which Kafka ignores sasl.* and ssl.*",
                ));
            }
            None | Some("PLAINTEXT") => (false, false),
            Some("SSL") => (true, false),
            Some("SASL_PLAINTEXT") => (false, true),
            Some("SASL_SSL") => (true, true),
            Some(_) => {
                return Err(Error::invalid(
                    "security.protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
                ));
            }
        };
    let (tls, login) = (
        has_tls.then(|| properties.tls()),
        (has_login && given.token_file.is_none()).then(|| properties.login(std::mem::take(given))),
    );
    Ok(Security { tls: tls.transpose()?, login: login.transpose()? })
}

impl Properties {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn file(&self, key: &str) -> Option<Pem> {
        self.get(key).map(|path| Pem::File(path.into()))
    }

    /// Continued lines arrive joined, and a PEM reader needs its markers on lines of their own.
    fn text(&self, key: &'static str) -> Option<Pem> {
        let marker = Regex::new("-----[A-Z ]+-----").expect("it is valid");
        let text = marker.replace_all(self.get(key)?, "\n$0\n");
        Some(Pem::Text(key, Secret::new(Vec::from_iter(text.lines().map(str::trim)).join("\n"))))
    }

    fn store(&self, name: &str) -> Result<Option<Pem>> {
        let (file, kind) =
            (self.file(&format!("ssl.{name}.location")), self.get(&format!("ssl.{name}.type")));
        if file.is_some() && !kind.is_some_and(|kind| kind.eq_ignore_ascii_case("PEM")) {
            return Err(Error::invalid(format_args!(
                "the {name} must be PEM, with ssl.{name}.type=PEM; convert PKCS12 with `openssl pkcs12 -nodes -in FILE`, and JKS to that first with `keytool -importkeystore`"
            )));
        }
        Ok(file)
    }

    fn tls(&self) -> Result<TlsFiles> {
        let check = self.0.get("ssl.endpoint.identification.algorithm");
        Ok(TlsFiles {
            ca: self
                .store("truststore")?
                .or(self.text("ssl.truststore.certificates"))
                .or(self.file("ssl.ca.location"))
                .or(self.text("ssl.ca.pem")),
            certificate: self
                .store("keystore")?
                .or(self.text("ssl.keystore.certificate.chain"))
                .or(self.file("ssl.certificate.location"))
                .or(self.text("ssl.certificate.pem")),
            key: self
                .text("ssl.keystore.key")
                .or(self.file("ssl.key.location"))
                .or(self.text("ssl.key.pem")),
            allows_any_host: check.is_some_and(|it| matches!(it.trim(), "" | "none")),
        })
    }

    /// The options of `sasl.jaas.config`.
    fn jaas(&self) -> BTreeMap<&str, String> {
        let option =
            Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#);
        let (option, escape) =
            (option.expect("it is valid"), Regex::new(r"\\(.)").expect("it is valid"));
        let found = option.captures_iter(self.get("sasl.jaas.config").unwrap_or_default());
        let pairs = found.filter_map(|it| {
            Some((it.get(1)?.as_str(), it.iter().skip(2).flatten().next()?.as_str()))
        });
        pairs.map(|(name, value)| (name, escape.replace_all(value, "$1").into())).collect()
    }

    fn login(&self, given: Given) -> Result<Login> {
        let mechanism = self.get("sasl.mechanism").or(self.get("sasl.mechanisms"));
        let mechanism = given.mechanism.as_deref().or(mechanism);
        let (mechanism, jaas) =
            (mechanism.ok_or_else(|| Error::invalid("it lacks sasl.mechanism"))?, self.jaas());
        if mechanism.eq_ignore_ascii_case(OAUTHBEARER) {
            let url = self.get("sasl.oauthbearer.token.endpoint.url");
            let path = url.and_then(|url| url.strip_prefix("file:")).ok_or_else(|| {
                Error::invalid("OAUTHBEARER takes its token from sasl.oauthbearer.token.endpoint.url=file:PATH, or in a program from `Login::oauth_bearer`")
            })?;
            let login = Login::token_in(path.strip_prefix("//").unwrap_or(path).into())?;
            let extensions = jaas
                .iter()
                .filter_map(|(name, value)| Some((name.strip_prefix("extension_")?, value)));
            return Ok(extensions.fold(login, |login, (key, value)| login.extension(key, value)));
        }
        let [user, password] = ["username", "password"].map(|name| {
            jaas.get(name).cloned().or(self.get(&format!("sasl.{name}")).map(Into::into))
        });
        // The file's password is for the file's user.
        let password = password.filter(|_| given.user.is_none() || given.user == user);
        let (user, password) = (given.user.or(user), given.password.or(password.map(Secret::new)));
        let (user, password) = user.zip(password).ok_or_else(|| {
            Error::invalid("it lacks a username and password, in sasl.jaas.config or in sasl.username and sasl.password")
        })?;
        Login::with_password(mechanism, user, password)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn both_dialects_give_the_same_login() {
        let java = r#"
            # A comment
            security.protocol : sasl_ssl
            sasl.mechanism=PLAIN
            ssl.truststore.type=PEM
            ssl.truststore.location=/ca.pem
            sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
                username='ann' \
                password="é \\"x=1;";
        "#;
        let native = "security.protocol=SASL_SSL\r\nsasl.mechanisms=PLAIN \r\nssl.ca.location=/ca.pem\r\nsasl.username=ann\r\nsasl.password=é \"x=1;";
        for text in [java, native] {
            let Security { tls, login } = parse(text, &mut Given::default()).unwrap();
            assert_eq!(tls, Security::default().ca("/ca.pem").tls);
            let message = login.unwrap().begin().now_or_never().unwrap().unwrap().message;
            assert_eq!(message, "\0ann\0é \"x=1;");
        }
    }

    #[test]
    fn a_login_from_elsewhere_replaces_only_its_own_parts() {
        let text = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=ann";
        for (user, expected) in [(None, "\0ann\0hush"), (Some("bob".into()), "\0bob\0hush")] {
            let mut given = Given { user, password: Some(Secret::new("hush")), ..Given::default() };
            let login = parse(text, &mut given).unwrap().login.unwrap();
            assert_eq!(login.begin().now_or_never().unwrap().unwrap().message, expected);
        }
    }

    #[test]
    fn what_cannot_work_is_refused_without_its_secrets() {
        for (text, advice) in [
            ("sasl.password=hush", "lacks security.protocol"),
            ("security.protocol=SSL\nssl.truststore.location=a.jks", "openssl pkcs12"),
            (
                "security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI\nsasl.username=a\nsasl.password=hush",
                "use SCRAM-SHA-512",
            ),
            (
                "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.password=hush",
                "lacks a username",
            ),
            ("a=b\nsasl.password=\\uhush", "line 2"),
        ] {
            let problem = parse(text, &mut Given::default()).unwrap_err().to_string();
            assert!(problem.contains(advice) && !problem.contains("hush"), "{problem}");
        }
    }
}
