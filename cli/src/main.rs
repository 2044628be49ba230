//! The `millstream` command.

fn main() -> std::process::ExitCode {
    millstream_cli::main(millstream_cli::built_in())
}
