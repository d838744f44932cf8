//! Bounded channels between cores, shaped like glommio's.

use futures_channel::mpsc;
use futures_lite::{Stream, StreamExt, future};
use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

pub struct SharedSender<T>(mpsc::Sender<T>);
pub struct SharedReceiver<T>(mpsc::Receiver<T>);
pub struct ConnectedSender<T>(RefCell<mpsc::Sender<T>>);
pub struct ConnectedReceiver<T>(RefCell<mpsc::Receiver<T>>);

pub fn new_bounded<T>(size: usize) -> (SharedSender<T>, SharedReceiver<T>) {
    // The sender has a place of its own besides.
    let (sender, receiver) = mpsc::channel(size - 1);
    (SharedSender(sender), SharedReceiver(receiver))
}

impl<T> SharedSender<T> {
    pub async fn connect(self) -> ConnectedSender<T> {
        ConnectedSender(self.0.into())
    }
}

impl<T> SharedReceiver<T> {
    pub async fn connect(self) -> ConnectedReceiver<T> {
        ConnectedReceiver(self.0.into())
    }
}

impl<T> ConnectedSender<T> {
    pub async fn send(&self, item: T) -> Result<(), mpsc::SendError> {
        future::poll_fn(|context| self.0.borrow_mut().poll_ready(context)).await?;
        self.0.borrow_mut().start_send(item)
    }
}

impl<T> ConnectedReceiver<T> {
    pub async fn recv(&self) -> Option<T> {
        future::poll_fn(|context| self.0.borrow_mut().poll_next(context)).await
    }
}

impl<T> Stream for ConnectedReceiver<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<T>> {
        self.0.borrow_mut().poll_next(context)
    }
}
