//! Checks a TOML, JSON or YAML configuration file, and prints the layer that it describes.
//!
//! ```text
//! cargo run --example check_config --features serde -- examples/resilience.toml
//! ```

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tower_steady::{BoxError, ResilienceLayer};

fn main() -> ExitCode {
    let path = std::env::args_os().nth(1);
    let path = PathBuf::from(path.unwrap_or("examples/resilience.toml".into()));
    match load(&path) {
        Ok(layer) => {
            println!("{layer:#?}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}

fn load(path: &Path) -> Result<ResilienceLayer, BoxError> {
    let bytes = std::fs::read(path)?;
    // Windows editors add a byte order mark, and PowerShell writes UTF-16.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err("the file is not UTF-8; save it as UTF-8".into());
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("toml") => Ok(toml::from_str(&text)?),
        Some("json") => Ok(serde_json::from_str(&text)?),
        Some("yaml" | "yml") => Ok(serde_norway::from_str(&text)?),
        _ => Err("the name must end in .toml, .json or .yaml".into()),
    }
}
