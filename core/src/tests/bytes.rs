//! Framing, compression, files and sockets.

use bytes::Bytes;
use fastrand::Rng;
use tokio::net::TcpListener;

use super::{all, failure};
use crate::*;

fn rechunked(bytes: &[u8], rng: &mut Rng) -> Source<Bytes> {
    let mut rest = Bytes::copy_from_slice(bytes);
    let chunk = || (!rest.is_empty()).then(|| rest.split_to(rng.usize(..=rest.len().min(9))));
    Source::from_iter(Vec::from_iter(std::iter::from_fn(chunk)))
}

#[tokio::test]
async fn frames_do_not_depend_on_how_bytes_were_chunked() {
    let frames = [r#"{"a":"}\\"}"#, "{}", r#"{"b":{"c":["\"{"]}}"#];
    let field = LengthField::little_endian(3);
    let prefixed = all(Source::from_iter(frames).length_prefixed(field)).await.concat();
    let zipped = all(Source::from_iter(frames).gzip()).await.concat().repeat(2);
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut chunks = |bytes: &[u8]| rechunked(bytes, &mut rng);
        let delimited = chunks((frames.join("<|>") + "<|>").as_bytes());
        assert_eq!(all(delimited.delimiter("<|>", 19, Truncated::Fail)).await, frames);
        assert_eq!(all(chunks(&prefixed).length_field(field, 19)).await, frames);
        let array = chunks(format!("[{}]\n", frames.join(", ")).as_bytes());
        assert_eq!(all(array.json_objects(19)).await, frames);
        assert_eq!(all(chunks(&zipped).gunzip().json_objects(19)).await, frames.repeat(2));
    }
}

#[tokio::test]
async fn bad_frames_fail_without_being_buffered() {
    let (limit, codec) = (ErrorKind::LimitExceeded, ErrorKind::Codec);
    let (one, endless) =
        (|bytes: &'static [u8]| Source::single(bytes), || Source::repeat(&b"{"[..]));
    let zipped = all(one(b"abc").gzip()).await.concat();
    let cases = [
        (limit, endless().delimiter("\n", 99, Truncated::Emit).supervise(Supervision::Resume)),
        (limit, endless().json_objects(99)),
        (
            limit,
            one(&[255; 8]).concat(Source::never()).length_field(LengthField::big_endian(8), 99),
        ),
        (limit, one(&[0; 256]).length_prefixed(LengthField::big_endian(1))),
        (codec, one(b"\x05abc").length_field(LengthField::big_endian(1), 99)),
        (codec, one(b"[{}").json_objects(99)),
        (codec, one(b"}").json_objects(99)),
        (codec, one(b"\xff\n").lines(99).map(Bytes::from)),
        (codec, one(b"not gzip at all").gunzip()),
    ];
    for (kind, source) in cases {
        assert_eq!(failure(source).await.kind(), kind);
    }
    for len in 0..zipped.len() {
        assert_eq!(failure(Source::single(zipped[..len].to_vec()).gunzip()).await.kind(), codec);
    }
}

#[tokio::test]
async fn gunzip_expands_a_bomb_in_small_chunks() {
    let bomb = all(Source::repeat([0; 1 << 16]).take(32).gzip()).await.concat();
    let sizes = all(Source::single(bomb).gunzip().map(|chunk| chunk.len())).await;
    assert_eq!(sizes.iter().sum::<usize>(), 32 << 16);
    assert!(sizes.iter().all(|&size| size <= 128 * 1024), "{sizes:?}");
}

#[tokio::test]
async fn more_bytes_than_sockets_buffer_go_from_a_file_through_an_echo_server_to_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let (from, to) = (directory.path().join("from"), directory.path().join("to"));
    let contents = Vec::from_iter(0..=250).repeat(64 * 1024);
    std::fs::write(&from, &contents).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Flow::tcp(listener.local_addr().unwrap().to_string());
    let server = Source::tcp_listen(listener).take(1).try_map_async(1, |(socket, _)| async {
        let (input, output) = socket.into_split();
        Ok(Source::from_reader(input).run_with(Sink::from_writer(output)).await?)
    });
    let copy = Source::from_path(from).via(client).to(Sink::to_path(&to));
    copy.and(server.to(Sink::ignore())).run().await.unwrap();
    assert!(std::fs::read(to).unwrap() == contents);
}
