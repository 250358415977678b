//! An object is gzip members or zstd frames end to end, so an open one holds no compressor.

use std::io;
use std::num::NonZero;

use flate2::{Compress, Compression, FlushCompress, Status};
use hubcap_settings::ArchiveCompression;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

const GZIP_WINDOW_BITS: u8 = 15;

/// One compressor for each core. They are kept, since making one for each member fragments the heap.
pub(super) struct Compressors {
    kind: ArchiveCompression,
    idle: Mutex<Vec<Compressor>>,
    permits: Semaphore,
}

enum Compressor {
    Gzip(Compress),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressors {
    pub fn new(kind: ArchiveCompression) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { kind, idle: Mutex::default(), permits: Semaphore::new(cores.min(8)) }
    }

    pub fn extension(&self) -> &'static str {
        match self.kind {
            ArchiveCompression::Gzip => "jsonl.gz",
            ArchiveCompression::Zstd => "jsonl.zst",
            ArchiveCompression::None => "jsonl",
        }
    }

    /// Makes one whole member or frame of each of `inputs`.
    pub async fn compress(&self, inputs: Vec<Vec<u8>>) -> io::Result<Vec<Vec<u8>>> {
        if inputs.is_empty() || self.kind == ArchiveCompression::None {
            return Ok(inputs);
        }
        let _permit = self.permits.acquire().await;
        let idle = self.idle.lock().pop();
        let mut compressor = idle.map_or_else(|| Compressor::new(self.kind), Ok)?;
        let work = move || {
            let members: io::Result<_> =
                inputs.into_iter().map(|lines| compressor.compress(&lines)).collect();
            members.map(|members| (members, compressor))
        };
        let (members, compressor) = tokio::task::spawn_blocking(work).await??;
        self.idle.lock().push(compressor);
        Ok(members)
    }
}

impl Compressor {
    fn new(kind: ArchiveCompression) -> io::Result<Self> {
        if kind == ArchiveCompression::Gzip {
            return Ok(Self::Gzip(Compress::new_gzip(Compression::default(), GZIP_WINDOW_BITS)));
        }
        let mut zstd = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
        zstd.include_checksum(true)?;
        Ok(Self::Zstd(zstd))
    }

    fn compress(&mut self, lines: &[u8]) -> io::Result<Vec<u8>> {
        let gzip = match self {
            Self::Gzip(gzip) => gzip,
            Self::Zstd(zstd) => return zstd.compress(lines),
        };
        gzip.reset();
        let mut member = Vec::new();
        loop {
            member.reserve(lines.len() / 4 + 64);
            let rest = lines.get(gzip.total_in() as usize..).unwrap_or_default();
            if gzip.compress_vec(rest, &mut member, FlushCompress::Finish)? == Status::StreamEnd {
                return Ok(member);
            }
        }
    }
}
