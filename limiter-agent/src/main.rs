use std::process::ExitCode;

fn main() -> ExitCode {
    limiter_agent::commands::main()
}
