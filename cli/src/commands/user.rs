//! `millstream user`

use std::io::{self, IsTerminal, Read};

use millstream_client::Client;
use millstream_log::Log;
use millstream_resources::{DeclaredQuota, Rate};
use millstream_security::random_token;
use serde_json::json;

use crate::connection::{Connection, IfMissing};
use crate::credentials::ask_password;
use crate::failure::{Failure, Outcome};
use crate::output::{Format, Table, joined, note, print, printable};
use crate::signals::{Interrupt, unless_interrupted};

const MAX_PASSWORD_BYTES: usize = 1024;

/// Add and delete users, and set their passwords and quotas
#[derive(clap::Args, Debug)]
pub(crate) struct User {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the users who have passwords
    List(Format),
    /// Add a user. The password is asked for, or read from standard input
    Add(NewPassword),
    /// Change a user's password, likewise. Open connections go on
    Password(NewPassword),
    /// Delete a user, and close that user's connections. ACLs and quotas stay
    Delete {
        /// The user
        name: String,
    },
    /// Set the bytes a second that a user may write and read on each node. A rate left out is unlimited
    Quota {
        /// The user, or * for each one that has no quota of its own
        #[arg(required_unless_present = "client_id")]
        name: Option<String>,
        /// Only clients with this id, or * for each id
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// Such as 10MB
        #[arg(long, value_name = "RATE")]
        produce: Option<Rate>,
        /// Likewise
        #[arg(long, value_name = "RATE")]
        consume: Option<Rate>,
        /// Take the quota away
        #[arg(long, conflicts_with_all = ["produce", "consume"])]
        #[arg(required_unless_present_any = ["produce", "consume"])]
        remove: bool,
    },
    /// List the quotas
    Quotas(Format),
}

#[derive(clap::Args, Debug)]
struct NewPassword {
    /// The user
    name: String,
    /// Make a random password, and print it
    #[arg(long)]
    generate: bool,
}

impl User {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let if_missing =
            if matches!(self.action, Action::Add(_)) { IfMissing::Create } else { IfMissing::Fail };
        let work =
            async |log: &Log| unless_interrupted(&interrupt, self.action.run(log.client())).await;
        self.connection.with_log(if_missing, &interrupt, work).await
    }
}

impl Action {
    async fn run(self, client: &Client) -> Outcome {
        match self {
            Self::List(format) => list(client, format).await,
            Self::Add(new) => new.set(client, true).await,
            Self::Password(new) => new.set(client, false).await,
            Self::Delete { name } => {
                client.delete_user(&name).await?;
                note(format_args!("Deleted user {}", printable(&name)));
                Ok(())
            }
            Self::Quota { name: user, client_id, produce, consume, remove: _ } => {
                let (scope, quota) = DeclaredQuota { user, client_id, produce, consume }.parts()?;
                client.set_quota(&scope, quota).await?;
                note(printable(&format!("The quota of {scope} is: {quota}")));
                Ok(())
            }
            Self::Quotas(format) => format.print(
                &Vec::from_iter(client.list_quotas().await?.iter().map(DeclaredQuota::of)),
                |quotas| {
                    let mut table = Table::new(["USER", "CLIENT ID", "PRODUCE B/S", "CONSUME B/S"]);
                    for DeclaredQuota { user, client_id, produce, consume } in quotas {
                        let [produce, consume] =
                            [produce, consume].map(|rate| joined(rate.map(|it| it.0)));
                        table.row([&joined(user), &joined(client_id), &produce, &consume]);
                    }
                    table
                },
            ),
        }
    }
}

async fn list(client: &Client, format: Format) -> Outcome {
    let users = client.list_users().await?;
    let listing = Vec::from_iter(
        users.iter().map(|it| json!({ "name": it.name, "mechanisms": it.mechanisms })),
    );
    format.print(&listing, |_| {
        let mut table = Table::new(["USER", "MECHANISMS"]);
        users.iter().for_each(|user| table.row([&user.name, &joined(&user.mechanisms)]));
        table
    })
}

impl NewPassword {
    async fn set(self, client: &Client, is_new: bool) -> Outcome {
        let name = &self.name;
        match (client.list_users().await?.iter().any(|user| user.name == *name), is_new) {
            (true, true) => {
                return Err(Failure::Failed(format!(
                    "user {name} exists; see `millstream user password`"
                )));
            }
            (false, false) => {
                return Err(Failure::Failed(format!(
                    "there is no user {name}; see `millstream user add`"
                )));
            }
            _ => {}
        }
        let password = if self.generate { random_token() } else { read_password(name).await? };
        client.set_password(name, &password).await?;
        note(format_args!(
            "{} {}",
            if is_new { "Added user" } else { "Changed the password of" },
            printable(name)
        ));
        if self.generate { print(password + "\n") } else { Ok(()) }
    }
}

async fn read_password(user: &str) -> Outcome<String> {
    if io::stdin().is_terminal() {
        let password = ask_password(&format!("New password of {user}: "))?;
        let is_same = ask_password("Again: ")? == password;
        return is_same.then_some(password).ok_or(Failure::Failed("the passwords differ".into()));
    }
    let reading = tokio::task::spawn_blocking(|| {
        io::read_to_string(io::stdin().take(MAX_PASSWORD_BYTES as u64 + 3))
    });
    let text = reading.await.map_err(io::Error::other).flatten();
    let text =
        text.map_err(|cause| Failure::Failed(format!("cannot read the password: {cause}")))?;
    match Vec::from_iter(text.trim_start_matches('\u{feff}').lines())[..] {
        [password] if (1..=MAX_PASSWORD_BYTES).contains(&password.len()) => Ok(password.into()),
        _ => Err(Failure::Usage("give the password as one line of up to 1,024 bytes on standard input, or use --generate".into())),
    }
}
