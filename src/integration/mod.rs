//! Edges to other crates, each behind the feature of its name.

#[cfg(feature = "tonic")]
mod tonic;
