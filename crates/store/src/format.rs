//! The version of what is stored.

/// The format that this release writes. It is raised when an older release could misread that.
pub(crate) const FORMAT_VERSION: u32 = 1;
