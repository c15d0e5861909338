use std::process::ExitCode;

fn main() -> ExitCode {
    limiter_agent::cli::main()
}
