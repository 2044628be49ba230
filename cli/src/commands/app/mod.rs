//! `millstream app`

mod describe;
mod replay;

use millstream_control::{AppControl, AppDescription, Reset, Rewind};
use millstream_core::Origin;
use millstream_log::{Log, Start};

use crate::connection::{Connection, IfMissing};
use crate::failure::Outcome;
use crate::output::{Format, counted, note, print, printable};
use crate::position::parse_start;
use crate::signals::{Interrupt, unless_interrupted};

/// Show stream apps with their tasks, and save, replay or delete them
#[derive(clap::Args, Debug)]
pub(crate) struct App {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the apps that have run on the log
    List(Format),
    /// Show an app's instances, tasks, lag, watermarks and savepoints
    Describe {
        /// The app
        app: String,
        /// Print its topology as a Mermaid flowchart instead
        #[arg(long, conflicts_with = "json")]
        mermaid: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Take a savepoint of an app's state, offsets and compacted outputs, running or not
    Save {
        /// The app
        app: String,
        /// A name for the savepoint
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Return a stopped app to a savepoint, to replay from there with the state it had
    Rewind {
        /// The app
        app: String,
        /// The savepoint
        name: String,
        /// Leave compacted output topics as they are, instead of putting their tables back
        #[arg(long)]
        keep_outputs: bool,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Empty a stopped app's state and move its inputs, to replay from there
    Reset {
        /// The app
        app: String,
        /// The next record to read, spelled as for `consume --from`. Tables are always read again
        /// from their beginning
        #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = parse_start)]
        to: Start,
        /// Move only these inputs
        #[arg(long, value_delimiter = ',')]
        topic: Vec<String>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Move a task past the one record that stalls it or stopped the app
    Skip {
        /// The app
        app: String,
        /// Skip a record of this topic instead
        #[arg(long, requires_all = ["partition", "offset"])]
        topic: Option<String>,
        /// That record's partition
        #[arg(long, value_name = "P", requires = "topic")]
        partition: Option<u32>,
        /// That record's offset
        #[arg(long, requires = "topic")]
        offset: Option<u64>,
    },
    /// Delete a savepoint
    DeleteSavepoint {
        /// The app
        app: String,
        /// The savepoint
        name: String,
    },
    /// Delete a stopped app's state, offsets and savepoints. Its inputs and outputs stay
    Delete {
        /// The app
        app: String,
    },
}

impl App {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        let work = async |log: &Log| unless_interrupted(&interrupt, self.action.run(log)).await;
        self.connection.with_log(IfMissing::Fail, &interrupt, work).await
    }
}

impl Action {
    async fn run(self, log: &Log) -> Outcome {
        let control = |app: &str| AppControl::new(log, app);
        match self {
            Self::List(format) => {
                format.print(&AppControl::list(log).await?, |apps| describe::summary(apps))
            }
            Self::Describe { app, mermaid: true, .. } => {
                let AppDescription { mermaid, .. } = control(&app).describe().await?;
                print(
                    mermaid.lines().map(|it| printable(it).into_owned() + "\n").collect::<String>(),
                )
            }
            Self::Describe { app, format, .. } => {
                format.print(&control(&app).describe().await?, describe::for_people)
            }
            Self::Save { app, name, format } => {
                let savepoint = control(&app).save(&name).await?;
                format.print(&savepoint, |it| describe::savepoints(std::slice::from_ref(it)))?;
                note(format_args!("Return to it with `millstream app rewind {app} {name}`"));
                Ok(())
            }
            Self::Rewind { app, name, keep_outputs, dry_run, format } => {
                let rewind = Rewind::to(&name).keep_outputs(keep_outputs).dry_run(dry_run);
                replay::show(&control(&app).rewind(rewind).await?, dry_run, format)
            }
            Self::Reset { app, to, topic, dry_run, format } => {
                let reset = topic.iter().fold(Reset::to(to), |reset, topic| reset.topic(topic));
                replay::show(&control(&app).reset(reset.dry_run(dry_run)).await?, dry_run, format)
            }
            Self::Skip { app, topic, partition, offset } => {
                let record = topic.zip(partition.zip(offset));
                let record = record
                    .map(|(topic, (partition, offset))| Origin::new(topic, partition, offset));
                let record = control(&app).skip(record).await?;
                let record = printable(&record.to_string()).into_owned();
                note(format_args!("The app {app} skips {record}, now or when it next runs"));
                Ok(())
            }
            Self::DeleteSavepoint { app, name } => {
                control(&app).delete_savepoint(&name).await?;
                note(format_args!("Deleted savepoint {name}"));
                Ok(())
            }
            Self::Delete { app } => {
                let topics = counted(control(&app).delete().await?.len() as u64, "internal topic");
                note(format_args!(
                    "Deleted app {app} with its offsets and {topics}. Its instances' state \
                     directories can be deleted too"
                ));
                Ok(())
            }
        }
    }
}
