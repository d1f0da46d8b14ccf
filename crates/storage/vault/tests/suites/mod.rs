//! The tests that every layout has to pass. Each layout's own file includes them.

mod cache;
mod crash;
mod forks;
mod members;
mod model;
mod salvage;
mod scan;
mod sharing;
mod simulation;
mod tamper;
