//! The network between all machines, and the ways in which it fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_broker::{Network, PeerStream};
use millstream_client::{Connection, Transport, connection_over};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::pause_ms;
use super::socket::{Pipe, SharedPipe, Socket};

const USUAL_MAX_DELAY_MS: u64 = 2;
const BACKLOG: usize = 1024;
const SYN_RETRY_MS: u64 = 500;

/// A machine. A node runs on the one with its id, unless a test says otherwise.
pub(crate) type Site = u32;

#[derive(Clone, Default)]
pub(crate) struct Wires(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    listeners: BTreeMap<String, (Site, mpsc::Sender<Socket>)>,
    /// Counts the processes that have ended on each machine.
    deaths: BTreeMap<Site, u32>,
    cuts: BTreeSet<(Site, Site)>,
    powerless: BTreeSet<Site>,
    max_delays_ms: BTreeMap<Site, u64>,
    pipes: Vec<Weak<Mutex<Pipe>>>,
}

impl State {
    fn is_cut(&self, from: Site, to: Site) -> bool {
        self.cuts.contains(&(from, to)) || [from, to].iter().any(|it| self.powerless.contains(it))
    }

    fn max_delay_ms(&self, from: Site, to: Site) -> u64 {
        let slowest = [from, to].iter().filter_map(|it| self.max_delays_ms.get(it)).max().copied();
        slowest.unwrap_or(USUAL_MAX_DELAY_MS)
    }

    fn each_pipe(&mut self, mut act: impl FnMut(&Self, &mut Pipe)) {
        self.pipes.retain(|pipe| pipe.strong_count() > 0);
        self.pipes.iter().filter_map(Weak::upgrade).for_each(|pipe| act(self, &mut pipe.lock()));
    }

    fn lay_pipe(&mut self, from: Site, to: Site) -> SharedPipe {
        let pipe = Pipe::new(from, to);
        pipe.lock().max_delay_ms = self.max_delay_ms(from, to);
        self.pipes.push(Arc::downgrade(&pipe));
        pipe
    }
}

impl Wires {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.0.lock();
        change(state);
        state.each_pipe(|state, pipe| {
            pipe.max_delay_ms = state.max_delay_ms(pipe.from, pipe.to);
            pipe.set_cut(state.is_cut(pipe.from, pipe.to));
        });
    }

    /// Holds back all that travels in this one direction.
    pub(crate) fn cut(&self, from: Site, to: Site) {
        self.change(|state| state.cuts.extend((from != to).then_some((from, to))));
    }

    pub(crate) fn separate(&self, one: &[Site], other: &[Site]) {
        for (&a, &b) in one.iter().flat_map(|a| other.iter().map(move |b| (a, b))) {
            self.cut(a, b);
            self.cut(b, a);
        }
    }

    pub(crate) fn slow_down(&self, site: Site, max_delay_ms: u64) {
        self.change(|state| state.max_delays_ms.extend([(site, max_delay_ms)]));
    }

    /// Breaks about half of a machine's connections.
    pub(crate) fn reset_some(&self, site: Site) {
        self.0.lock().each_pipe(|_, pipe| {
            if (pipe.from == site || pipe.to == site) && super::one_in(4) {
                pipe.reset();
            }
        });
    }

    /// Stalls what a machine sends on the connections that it has now. New ones work.
    pub(crate) fn hold_connections(&self, site: Site) {
        self.0.lock().each_pipe(|_, pipe| {
            if pipe.from == site {
                pipe.set_cut(true)
            }
        });
    }

    pub(crate) fn heal(&self) {
        self.change(|state| (state.cuts, state.max_delays_ms) = Default::default());
    }

    /// Closes a process's sockets, as its kernel would.
    pub(super) fn end_process(&self, site: Site) {
        let state = &mut *self.0.lock();
        *state.deaths.entry(site).or_default() += 1;
        for (_, arrivals) in state.listeners.values_mut().filter(|(at, _)| *at == site) {
            *arrivals = mpsc::channel(1).0;
        }
        state.each_pipe(|_, pipe| {
            if pipe.from == site {
                pipe.close()
            }
        });
    }

    /// A machine without power says nothing. Its peers learn of that only once it is back.
    pub(super) fn cut_power(&self, site: Site) {
        self.change(|state| {
            state.powerless.insert(site);
            state.each_pipe(|_, pipe| {
                if pipe.from == site {
                    pipe.reset()
                }
            });
        });
    }

    pub(super) fn restore_power(&self, site: Site) {
        self.change(|state| state.powerless.retain(|it| *it != site));
    }

    /// The network as the process that now runs on `site` has it.
    pub(super) fn plug(&self, site: Site) -> Plug {
        Plug { wires: self.clone(), site, life: self.deaths(site) }
    }

    fn deaths(&self, site: Site) -> u32 {
        self.0.lock().deaths.get(&site).copied().unwrap_or_default()
    }
}

#[derive(Clone)]
pub(super) struct Plug {
    wires: Wires,
    site: Site,
    life: u32,
}

impl Plug {
    pub(super) fn listen(&self, address: String) -> Port {
        let (arrivals, backlog) = mpsc::channel(BACKLOG);
        let mut state = self.wires.0.lock();
        state.listeners.insert(address, (self.site, arrivals));
        Port { plug: self.clone(), backlog: backlog.into() }
    }

    async fn dial(&self, address: &str) -> io::Result<Socket> {
        loop {
            pause_ms(fastrand::u64(..=USUAL_MAX_DELAY_MS)).await;
            if let Some(answer) = self.try_dial(address) {
                return answer;
            }
            pause_ms(SYN_RETRY_MS).await;
        }
    }

    /// `None` if there is no answer.
    fn try_dial(&self, address: &str) -> Option<io::Result<Socket>> {
        let is_alive = self.wires.deaths(self.site) == self.life;
        let refused = || io::Error::from(io::ErrorKind::ConnectionRefused);
        let state = &mut *self.wires.0.lock();
        let Some((far, arrivals)) = state.listeners.get(address).cloned() else {
            return Some(Err(refused()));
        };
        if !is_alive || state.is_cut(self.site, far) || state.is_cut(far, self.site) {
            return None;
        }
        let (out, back) = (state.lay_pipe(self.site, far), state.lay_pipe(far, self.site));
        let accepted = arrivals.try_send(Socket::new(out.clone(), back.clone()));
        Some(accepted.map(|()| Socket::new(back, out)).map_err(|_| refused()))
    }
}

/// A listening socket, and its process's way out.
pub(super) struct Port {
    plug: Plug,
    backlog: tokio::sync::Mutex<mpsc::Receiver<Socket>>,
}

impl Network for Port {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn PeerStream>>> {
        async move { Ok(Box::new(self.plug.dial(address).await?) as _) }.boxed()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn PeerStream>>> {
        async move {
            let socket = self.backlog.lock().await.recv().await;
            match socket {
                Some(socket) => Ok(Box::new(socket) as _),
                None => std::future::pending().await,
            }
        }
        .boxed()
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a port of machine {}", self.plug.site)
    }
}

/// A client's way to the cluster.
pub(crate) struct Uplink {
    pub(super) plug: Plug,
    pub(super) bootstrap: Vec<Arc<str>>,
}

impl Transport for Uplink {
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let dialled = self.plug.dial(address.unwrap_or(&self.bootstrap[0]));
        dialled.map(|socket| socket.map(connection_over)).boxed()
    }

    fn alternatives(&self) -> &[Arc<str>] {
        &self.bootstrap[1..]
    }

    fn describe(&self) -> String {
        self.bootstrap.join(",")
    }
}
