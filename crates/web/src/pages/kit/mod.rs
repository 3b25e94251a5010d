//! What the pages are built from. Nothing here knows of any one page.

mod address;
pub(super) mod form;
mod frame;
mod page;
pub(super) mod parts;
pub(super) mod plot;
mod request;
pub(super) mod table;
mod viewer;

pub(super) use address::{address, job_path, node_path, reservation_path};
pub(super) use page::{Answer, Page};
pub(super) use request::{Request, respond, route};
pub(super) use viewer::Viewer;
