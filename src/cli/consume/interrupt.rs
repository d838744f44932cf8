//! Ctrl-C and SIGTERM as a future.

use futures_channel::oneshot;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{iterator::Signals, low_level::emulate_default_handler};
use std::io;

pub struct Interrupt(oneshot::Receiver<()>);

impl Interrupt {
    /// Catches the first signal. A second ends the process at once.
    pub fn catch() -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(move || {
            let mut signals = signals.forever();
            signals.next();
            drop(sender);
            signals.try_for_each(emulate_default_handler)
        });
        Ok(Self(receiver))
    }

    /// Ready from the first signal on.
    pub async fn wait(&mut self) {
        _ = (&mut self.0).await;
    }
}
