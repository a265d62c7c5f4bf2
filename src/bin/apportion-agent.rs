fn main() -> std::process::ExitCode {
    apportion::agent::main()
}
