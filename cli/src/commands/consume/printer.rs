//! The sink that writes records to standard output.

use std::sync::{Arc, Mutex};

use indicatif::ProgressBar;
use millstream_core::host::{Cx, Event, Node, Stage, Upstream, sink_from_node};
use millstream_core::{Error, ErrorKind, KillSwitch, Sink};
use millstream_log::Cursor;

use super::line::{LineFormat, RawRecord};
use crate::failure::Failure;
use crate::output::write_out;

const WRITE_BYTES: usize = 64 << 10;

/// What a run has written, which is known however it ends.
#[derive(Default)]
pub(super) struct Printed {
    /// Past the last record written.
    pub(super) cursor: Option<Cursor>,
    pub(super) failure: Option<Failure>,
}

#[derive(Clone)]
pub(super) struct Printer {
    pub(super) format: LineFormat,
    /// After this many records it throws `switch`, which lets a group commit exactly those.
    pub(super) count: u64,
    pub(super) switch: KillSwitch,
    pub(super) progress: ProgressBar,
    pub(super) printed: Arc<Mutex<Printed>>,
}

impl Printer {
    /// It writes out whenever input pauses, and before a barrier lets offsets be committed.
    pub(super) fn into_sink(self) -> Sink<RawRecord> {
        sink_from_node(Node::sink("print", move |upstream, _| Printing {
            upstream,
            printer: self.clone(),
            records: 0,
            buffer: Vec::new(),
            last_buffered: None,
        }))
    }
}

struct Printing {
    upstream: Upstream<RawRecord>,
    printer: Printer,
    records: u64,
    buffer: Vec<u8>,
    last_buffered: Option<RawRecord>,
}

impl Printing {
    fn flush(&mut self) -> Result<(), Error> {
        let Some(last) = self.last_buffered.take() else { return Ok(()) };
        let written = write_out(&self.buffer);
        self.buffer.clear();
        self.printer.progress.set_position(self.records);
        let mut printed = self.printer.printed.lock().expect("no holder panics");
        if let Err(failure) = written {
            printed.failure = Some(failure);
            return Err(Error::new(ErrorKind::Io, "standard output has failed"));
        }
        printed.cursor = Some(last.cursor());
        Ok(())
    }
}

impl Stage for Printing {
    type Out = ();

    fn pull(&mut self, cx: &mut Cx) -> Event<()> {
        let event = loop {
            match self.upstream.pull(cx) {
                Event::Element(record) => {
                    self.printer.format.write(&record, &mut self.buffer);
                    self.last_buffered = Some(record);
                    self.records += 1;
                    if self.records == self.printer.count {
                        self.printer.switch.shutdown();
                    }
                    if self.buffer.len() >= WRITE_BYTES {
                        millstream_core::or_fail!(self.flush());
                    }
                }
                Event::Watermark(_) => {}
                Event::Barrier(barrier) => break Event::Barrier(barrier),
                Event::Done => break Event::Done,
                Event::Failed(error) => break Event::Failed(error),
                Event::Pending => break Event::Pending,
            }
        };
        self.flush().map_or_else(Event::Failed, |()| event)
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
