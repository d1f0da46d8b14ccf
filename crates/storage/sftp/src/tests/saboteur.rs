//! Cutting a connection at a chosen request.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use crate::client::Dial;
use crate::ssh::Channel;

/// What becomes of the request at which the connection is cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Lost,
    Unanswered,
}

pub struct Saboteur {
    fate: Fate,
    /// How many more requests get through before the cut, if one is due.
    countdown: Mutex<Option<usize>>,
    pub cuts: AtomicUsize,
}

struct Requests {
    pipe: Box<dyn Write + Send>,
    saboteur: Arc<Saboteur>,
    is_cut: Arc<AtomicBool>,
}

struct Replies {
    pipe: Box<dyn Read + Send>,
    is_cut: Arc<AtomicBool>,
}

impl Saboteur {
    pub fn new(fate: Fate) -> Arc<Self> {
        Arc::new(Self { fate, countdown: Mutex::default(), cuts: AtomicUsize::new(0) })
    }

    pub fn cut_after(&self, requests: usize) {
        *self.countdown.lock() = Some(requests);
    }

    pub fn intercept(self: &Arc<Self>, dial: Dial) -> Dial {
        let saboteur = self.clone();
        Box::new(move || {
            let Channel { requests, replies, process } = dial()?;
            let (saboteur, is_cut) = (saboteur.clone(), Arc::<AtomicBool>::default());
            let replies = Box::new(Replies { pipe: replies, is_cut: is_cut.clone() });
            let requests = Box::new(Requests { pipe: requests, saboteur, is_cut });
            Ok(Channel { requests, replies, process })
        })
    }
}

impl Write for Requests {
    /// Each call gets one request. Failing closes the pipe, at which the server ends.
    fn write(&mut self, packet: &[u8]) -> io::Result<usize> {
        let mut countdown = self.saboteur.countdown.lock();
        let is_due = *countdown == Some(0);
        *countdown = countdown.and_then(|left| left.checked_sub(1));
        drop(countdown);
        if !is_due {
            return self.pipe.write_all(packet).map(|()| packet.len());
        }
        self.saboteur.cuts.fetch_add(1, SeqCst);
        self.is_cut.store(true, SeqCst);
        let arrives =
            if self.saboteur.fate == Fate::Lost { packet.len() / 2 } else { packet.len() };
        self.pipe.write_all(&packet[..arrives])?;
        Err(io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Replies {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.pipe.read(buffer)?;
        if self.is_cut.load(SeqCst) {
            return io::copy(&mut self.pipe, &mut io::sink()).map(|_| 0);
        }
        Ok(count)
    }
}
