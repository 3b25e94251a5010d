//! The long-lived processes, and starting and stopping them.

mod agent;
mod agent_folder;
mod agent_settings;
mod autostart;
mod container;
mod detached_agent;
mod down;
mod etcd;
mod files;
mod listeners;
mod logging;
mod manager;
mod node_scripts;
mod options;
mod seat;
mod service;
mod store;
mod supervisor;

pub(crate) use agent::Agent;
pub(crate) use autostart::client_or_start;
pub(crate) use container::Container;
pub(crate) use down::Down;
pub(crate) use files::{agent_pid, standby_pid};
pub(crate) use logging::start_logging;
pub(crate) use manager::{Manager, Role};
pub(crate) use service::InstallService;
pub(crate) use store::{Backup, Store};
pub(crate) use supervisor::Up;
