//! Reading an app's state while it runs.

use std::any::{TypeId, type_name};
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Weak};

use millstream_core::{BoxError, Error, ErrorKind};
use millstream_log::host::{KeyFormat, wait_or_failure};
use millstream_protocol::PartitionId;
use tokio::sync::watch;

use crate::engine::{Layout, stored_watermark};
use crate::format::state::{Space, decode_value, just_after, read_key, take_key};
use crate::instance::Shared;
use crate::operators::exchange::partition_of;
use crate::operators::window::Span;
use crate::operators::window::panes::Panes;
use crate::plan::{StorePlan, invalid};
use crate::state::State;
use crate::task::TaskId;
use crate::{Key, KeyState, Stored, Windowed};

/// Reads the committed state of a running [`App`](crate::App), by the names that it was given.
///
/// An instance answers for its own tasks. For a key that is elsewhere, or while the app is starting
/// or restoring, the error's kind is `Unavailable`, and [`owner`](Self::owner) says whom to ask.
#[derive(Clone, Default)]
pub struct Stores(watch::Sender<Weak<Shared>>);

/// One instance of an app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    address: Option<String>,
    is_local: bool,
}

impl Instance {
    fn new((address, is_local): (Option<String>, bool)) -> Self {
        Self { address, is_local }
    }

    /// What it has [advertised](crate::App::advertise).
    pub fn address(&self) -> Option<&str> {
        self.address.as_deref()
    }

    /// Whether it is this one.
    pub fn is_local(&self) -> bool {
        self.is_local
    }
}

fn unavailable(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, problem.into())
}

impl Stores {
    pub(crate) fn attach(&self, shared: &Arc<Shared>) {
        self.0.send_replace(Arc::downgrade(shared));
    }

    /// Waits until the app runs.
    pub(crate) async fn attached(&self) -> Arc<Shared> {
        let mut shared = None;
        let is_running = |attached: &Weak<Shared>| {
            shared = attached.upgrade();
            shared.is_some()
        };
        drop(self.0.subscribe().wait_for(is_running).await);
        shared.expect("the sender lives in `self`")
    }

    pub(crate) fn shared(&self) -> Result<Arc<Shared>, Error> {
        self.0.borrow().upgrade().ok_or_else(|| unavailable("the app is not running"))
    }

    fn find(&self, name: &str) -> Result<Found, Error> {
        let shared = self.shared()?;
        let all = || {
            let sections = shared.plan.sections.iter().enumerate();
            sections.flat_map(|(section, it)| {
                it.stores.iter().enumerate().map(move |(index, store)| (section, index, store))
            })
        };
        match all().find(|(.., store)| *store.name == *name) {
            Some((section, index, _)) => Ok(Found { shared: shared.clone(), section, index }),
            None => {
                let names = Vec::from_iter(all().map(|(.., store)| &*store.name)).join(", ");
                let problem = format!("the app has no state called {name:.120?}; it has: {names}");
                Err(Error::new(ErrorKind::NotFound, problem))
            }
        }
    }

    /// Every instance that is running. A [`range`](Self::range) over all keys asks each.
    pub fn instances(&self) -> Result<Vec<Instance>, Error> {
        let instances = self.shared()?.instances();
        if instances.is_empty() {
            return Err(unavailable("this instance has yet to join the others"));
        }
        Ok(instances.into_iter().map(Instance::new).collect())
    }

    /// The instance that has `key` in the state `name`.
    pub async fn owner<K: Key>(
        &self,
        name: &str,
        key: &(impl ToOwned<Owned = K> + Sync + ?Sized),
    ) -> Result<Instance, Error> {
        let found = self.find(name)?;
        found.owner(found.task_of(key.to_owned()).await?)
    }

    /// The row of `key` in an aggregate without windows, a materialized table, or the table of a
    /// `join_table` that is not `as_of`.
    pub async fn get<K: Key, V: Stored>(
        &self,
        name: &str,
        key: &(impl ToOwned<Owned = K> + Sync + ?Sized),
    ) -> Result<Option<V>, Error> {
        let (found, key) = (self.find(name)?, key.to_owned());
        let (decode, stored_key) = (found.row_decoder::<K, V>()?, Space::Rows.key(&key)?);
        let state = found.state(found.task_of(key).await?)?;
        off_thread(move || state.read(&stored_key, |row| state.decoded(decode(row)))).await
    }

    /// The first `limit` of this instance's rows whose keys are in `range`, in order.
    pub async fn range<K: Key, V: Stored>(
        &self,
        name: &str,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, Error> {
        let found = self.find(name)?;
        let (decode, all) = (found.row_decoder::<K, V>()?, Space::Rows.all());
        let start = match range.start_bound() {
            Bound::Included(key) => Space::Rows.key(key)?,
            Bound::Excluded(key) => just_after(Space::Rows.key(key)?),
            Bound::Unbounded => all.start,
        };
        let end = match range.end_bound() {
            Bound::Included(key) => just_after(Space::Rows.key(key)?),
            Bound::Excluded(key) => Space::Rows.key(key)?,
            Bound::Unbounded => all.end,
        };
        let states = found.local_states()?;
        off_thread(move || {
            let (range, mut rows) = (start..end, Vec::new());
            for state in states {
                rows.extend(
                    state.page(&range, limit, |key, row| Ok((key.to_vec(), row.to_vec())))?,
                );
                rows.sort();
                rows.truncate(limit);
            }
            let decode = |(key, row): (Vec<u8>, Vec<u8>)| Ok((read_key(&key[1..])?, decode(&row)?));
            let rows = rows.into_iter().map(decode).collect::<Result<_, BoxError>>();
            rows.map_err(crate::format::state::codec_error)
        })
        .await
    }

    /// The open windows of `key`, in the order in which they close. To read closed ones too,
    /// `repartition` and `materialize` the results.
    pub async fn windows<K: Key, V: Stored + Clone>(
        &self,
        name: &str,
        key: &(impl ToOwned<Owned = K> + Sync + ?Sized),
    ) -> Result<Vec<(Windowed<K>, V)>, Error> {
        let (found, key) = (self.find(name)?, key.to_owned());
        let layout = found.planned().layout;
        match layout {
            Layout::Windows => found.check::<(Span, K), K>(&[layout], "windows")?,
            _ => found.check::<K, K>(&[Layout::Panes], "windows")?,
        }
        let state = found.state(found.task_of(key.clone()).await?)?;
        off_thread(move || {
            let windows = match layout {
                Layout::Windows => hopping_windows(&state, &key)?,
                _ => {
                    let panes: Option<Panes<V>> = state.get(&Space::Rows.key(&key)?)?;
                    panes.into_iter().flat_map(Panes::into_open).collect()
                }
            };
            Ok(windows
                .into_iter()
                .map(|(span, sum)| (Windowed::new(key.clone(), span), sum))
                .collect())
        })
        .await
    }

    /// Calls `read` with the share of `key` in the states of the `process` called `name`.
    pub async fn read<K: Key, T: Send + 'static>(
        &self,
        name: &str,
        key: &(impl ToOwned<Owned = K> + Sync + ?Sized),
        read: impl FnOnce(&KeyState<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (found, key) = (self.find(name)?, key.to_owned());
        found.check::<K, K>(&[Layout::Process], "the states of a `process`")?;
        let mut state = found.state(found.task_of(key.clone()).await?)?;
        off_thread(move || {
            let now = stored_watermark(&state)?;
            read(&KeyState::new(&key, (&mut state, &mut 0), now)?)
        })
        .await
    }
}

/// Windows are stored before keys, so this looks the key up in each window that is open.
fn hopping_windows<K: Key, V: Stored>(state: &State, key: &K) -> Result<Vec<(Span, V)>, Error> {
    let (mut unseen, mut windows) = (Space::Rows.all(), Vec::new());
    while let Some(span) = state.page(&unseen, 1, |key, _| take_key::<Span>(&mut &key[1..]))?.pop()
    {
        windows.extend(state.get(&Space::Rows.key(&(span, key))?)?.map(|sum| (span, sum)));
        unseen.start = crate::format::state::starting_with(Space::Rows.key(&span)?).end;
    }
    Ok(windows)
}

async fn off_thread<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(read).await.map_err(|it| Error::new(ErrorKind::Panicked, it))?
}

type Decoder<V> = fn(&[u8]) -> Result<V, BoxError>;

/// A store of the running app.
struct Found {
    shared: Arc<Shared>,
    section: usize,
    index: usize,
}

impl Found {
    fn planned(&self) -> &StorePlan {
        &self.shared.plan.sections[self.section].stores[self.index]
    }

    /// Checks that it holds what is asked for, under stored keys `S`, which the user knows as `K`.
    fn check<S: 'static, K>(&self, layouts: &[Layout], wanted: &str) -> Result<(), Error> {
        let StorePlan { name, kind, layout, key_type, .. } = self.planned();
        if !layouts.contains(layout) {
            Err(invalid(format!("the state {name} holds {kind}, not {wanted}")))
        } else if *key_type != Some(TypeId::of::<S>()) {
            Err(invalid(format!("the keys of the state {name} are not a {}", type_name::<K>())))
        } else {
            Ok(())
        }
    }

    fn row_decoder<K: Key, V: Stored>(&self) -> Result<Decoder<V>, Error> {
        self.check::<K, K>(&[Layout::Rows, Layout::CountedRows], "plain rows")?;
        Ok(match self.planned().layout {
            Layout::CountedRows => |row| decode_value::<(u64, V)>(row).map(|(_, sum)| sum),
            _ => decode_value,
        })
    }

    async fn task_of<K: Key>(&self, key: K) -> Result<TaskId, Error> {
        let StorePlan { name, placement, .. } = self.planned();
        let Some(placement) = placement.as_ref().filter(|it| it.key_type == TypeId::of::<K>())
        else {
            return Err(invalid(format!(
                "the state {name} is not partitioned by a {}; if that is its key, `repartition` \
                 before it",
                type_name::<K>()
            )));
        };
        let (codec, tasks) = (placement.keys.as_ref().and_then(KeyFormat::codec), self.tasks());
        loop {
            let wait = match partition_of(&key, codec.as_deref(), tasks, &mut Vec::new()) {
                Ok(partition) => return Ok(self.task(partition)),
                Err(setback) => wait_or_failure(setback)?,
            };
            wait.await?;
        }
    }

    fn tasks(&self) -> u32 {
        self.shared.topics.tasks[self.section]
    }

    fn task(&self, partition: u32) -> TaskId {
        TaskId { section: self.section, partition: PartitionId(partition) }
    }

    fn owner(&self, task: TaskId) -> Result<Instance, Error> {
        let owner = self.shared.owner_of(task).map(Instance::new);
        owner.ok_or_else(|| unavailable(format!("{task} has no owner yet")))
    }

    fn state(&self, task: TaskId) -> Result<State, Error> {
        if self.shared.running.contains(task) {
            return Ok(State::new(Some(self.shared.store(task, self.planned()))));
        }
        Err(unavailable(match self.owner(task)? {
            Instance { is_local: true, .. } => format!("{task} is restoring its state"),
            Instance { address: Some(address), .. } => format!("{task} is at {address}"),
            Instance { address: None, .. } => format!("{task} is on another instance"),
        }))
    }

    fn local_states(&self) -> Result<Vec<State>, Error> {
        let mut states = Vec::new();
        for task in (0..self.tasks()).map(|partition| self.task(partition)) {
            if self.owner(task)?.is_local {
                states.push(self.state(task)?);
            }
        }
        Ok(states)
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}
