//! What the disk and loopback allow, with no broker in between.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use crate::Result;
use crate::measure::{Sample, Stopwatch};

const BLOCK_BYTES: usize = 1 << 20;

/// Takes `relay` or `sync`, a directory, and a number of bytes.
pub(super) fn side(arguments: &[String]) -> Result<Sample> {
    let [action, directory, bytes] = arguments else { return Err("wrong arguments".into()) };
    let blocks = bytes.parse::<usize>()?.div_ceil(BLOCK_BYTES);
    let (file, stopwatch) = (tempfile::tempfile_in(directory)?, Stopwatch::start());
    if action == "relay" { relay(file, blocks) } else { sync(file, blocks) }?;
    Ok(stopwatch.stop((blocks * BLOCK_BYTES) as f64 / 1e6))
}

fn sync(mut file: File, blocks: usize) -> io::Result<()> {
    let block = vec![1; BLOCK_BYTES];
    (0..blocks).try_for_each(|_| file.write_all(&block).and_then(|()| file.sync_data()))
}

/// Sends blocks to a thread that writes them to a file, and then sends the file back.
fn relay(mut file: File, blocks: usize) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let (mut connection, _) = listener.accept()?;
    let server = thread::spawn(move || {
        copy_blocks(&mut connection, &mut file, blocks)?;
        file.rewind()?;
        copy_blocks(&mut file, &mut connection, blocks)
    });
    copy_blocks(&mut io::repeat(1), &mut client, blocks)?;
    copy_blocks(&mut client, &mut io::sink(), blocks)?;
    server.join().expect("copying does not panic")
}

fn copy_blocks(from: &mut impl Read, to: &mut impl Write, blocks: usize) -> io::Result<()> {
    let mut block = vec![0; BLOCK_BYTES];
    (0..blocks).try_for_each(|_| from.read_exact(&mut block).and_then(|()| to.write_all(&block)))
}
