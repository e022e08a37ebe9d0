//! Tower middleware that keeps HTTP and gRPC calls working when the other side fails, stalls or throttles.

#[cfg(feature = "testing")]
pub mod testing;
