//! Remoting frames on a stream.

use crate::wire::remoting::{Command, frame_len};
use async_io::Timer;
use futures_lite::{AsyncRead, AsyncReadExt, FutureExt};
use std::{io, time::Duration};

/// Reads one command. `admit` sees the frame's size before memory is taken for it, and may refuse it.
pub async fn read<T>(
    stream: &mut (impl AsyncRead + Unpin),
    admit: impl FnOnce(usize) -> io::Result<T>,
) -> io::Result<Command> {
    let mut prefix = [0; size_of::<u32>()];
    stream.read_exact(&mut prefix).await?;
    let size = frame_len(&prefix).map_err(io::Error::other)?.expect("its length has arrived");
    let _admitted = admit(size)?;
    let mut frame = vec![0; size];
    frame[..prefix.len()].copy_from_slice(&prefix);
    stream.read_exact(&mut frame[prefix.len()..]).await?;
    Command::read(&frame.into()).map_err(io::Error::other)
}

pub fn encode(mut command: Command, opaque: i32) -> Vec<u8> {
    command.opaque = opaque;
    let mut frame = Vec::new();
    command.write(&mut frame);
    frame
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let expiry = async {
        Timer::after(limit).await;
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("nothing came for {limit:?}")))
    };
    work.or(expiry).await
}
