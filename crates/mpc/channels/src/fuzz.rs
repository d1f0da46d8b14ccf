//! What `fuzz/` feeds: all that another party sends.

use std::io::Write;
use std::time::Duration;

use veilram_tls::Pipe;

use crate::Channels;
use crate::connection::Connection;

pub fn messages(bytes: &[u8]) {
    let [own, mut theirs] = Pipe::pair().unwrap();
    theirs.write_all(&bytes[..bytes.len().min(1 << 15)]).unwrap();
    drop(theirs);
    let connections = vec![None, Some(Connection::new("party 1".into(), own))];
    let mut channels = Channels::new(0, connections, Duration::from_secs(1));
    while channels.receive_at_most(1, &mut [0u16; 40]).is_ok() {}
}
