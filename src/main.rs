//! The `tautline` executable.

fn main() -> std::process::ExitCode {
    tautline::cli::main()
}
