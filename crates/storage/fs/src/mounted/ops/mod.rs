//! The operations of a mount, which combine its parts and run transactions on the tree.

mod append;
mod change;
mod copy_up;
mod find;
mod flush;
mod holders;
mod lifecycle;
mod locks;
mod names;
mod private_folder;
mod read;
mod stat;
mod write;
mod xattrs;
