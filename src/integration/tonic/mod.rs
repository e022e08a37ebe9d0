//! tonic's request body and results.

mod body;
mod report;
