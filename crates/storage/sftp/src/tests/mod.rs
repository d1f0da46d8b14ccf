//! Tests against OpenSSH: through `ssh` and `sshd`, or with its SFTP server as a child where a test
//! needs thousands of connections.

mod cuts;
mod locations;
mod locks;
mod rig;
mod saboteur;
mod servers;
