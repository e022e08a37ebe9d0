//! Settings from the environment.

/// The number in the environment variable `name`, if it is set.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    let number = text.trim().replace(['_', ','], "").parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// The size of a long run.
pub fn long_run() -> u64 {
    setting("STRESS_CALLS").unwrap_or(50_000)
}
