//! A file as the source of a request body.

use std::fs::File;
use std::io::{self, Read};
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;

use super::reopen::Source;
use crate::error::{BoxError, Error, Fault};

/// Large, because each read is a `spawn_blocking` call.
const CHUNK: u64 = 256 * 1024;

/// A file as it was when the body was made.
struct Original {
    path: PathBuf,
    version: Version,
}

#[derive(PartialEq)]
struct Version {
    length: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
        })
    }
}

pub(super) async fn source(path: PathBuf) -> io::Result<Source> {
    let original = Arc::new(spawn_blocking(|| Original::at(path)).await??);
    Ok(Source::new(Some(original.version.length), move || {
        let original = original.clone();
        let read = move |file| {
            let original = original.clone();
            async { spawn_blocking(move || original.read(file)).await? }
        };
        stream::try_unfold(None, read).boxed()
    }))
}

impl Original {
    fn at(path: PathBuf) -> io::Result<Self> {
        let unfit = || {
            let why = "only a regular file of known length can be sent again";
            Err(io::Error::new(io::ErrorKind::InvalidInput, why))
        };
        let path = path::absolute(path)?;
        // Opening a pipe would wait for its writer.
        if !path.metadata()?.is_file() {
            return unfit();
        }
        let mut file = File::open(&path)?;
        let version = Version::of(&file)?;
        // The files under /proc claim to be empty.
        if version.length == 0 && file.read(&mut [0])? > 0 {
            return unfit();
        }
        Ok(Self { path, version })
    }

    /// Returns the next chunk and the open file. Opens the file if `file` is `None`.
    fn read(&self, file: Option<File>) -> Result<Option<(Bytes, Option<File>)>, BoxError> {
        let file = file.map_or_else(|| File::open(&self.path), Ok)?;
        let mut chunk = Vec::with_capacity(self.version.length.min(CHUNK) as usize);
        (&file).take(CHUNK).read_to_end(&mut chunk)?;
        // Checked after the read, so that no byte of another version is sent.
        if Version::of(&file)? != self.version {
            return Err(Error::new(Fault::UploadChanged).into());
        }
        Ok((!chunk.is_empty()).then(|| (chunk.into(), Some(file))))
    }
}
