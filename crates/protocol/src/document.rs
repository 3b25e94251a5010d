//! The parts of messages that may gain fields.

use std::marker::PhantomData;
use std::{fmt, io};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Failure, failure};

/// How deeply values may nest, so that no message can overflow the stack.
const MAX_DEPTH: usize = 32;

/// A `T` as MessagePack with named fields, so that either side may know more fields than the other.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Document<T>(pub Bytes, #[serde(skip)] PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Document<T> {
    /// Encodes a value.
    pub fn new(value: &T) -> Self {
        let bytes = rmp_serde::to_vec_named(value).expect("plain data always encodes");
        Self::from_bytes(bytes.into())
    }

    /// Wraps bytes that are not checked until they are read.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes, PhantomData)
    }

    /// Decodes the value.
    pub fn read(&self) -> Result<T, Failure> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(&self.0[..]);
        reader.set_max_depth(MAX_DEPTH);
        T::deserialize(&mut reader)
            .map_err(|error| failure!(Invalid, "a message could not be read: {error}"))
    }
}

impl<T: Serialize> Document<T> {
    /// How many bytes a value would take, without making a document of it.
    pub fn size_of(value: &T) -> usize {
        let mut count = ByteCount(0);
        rmp_serde::encode::write_named(&mut count, value).expect("plain data always encodes");
        count.0
    }
}

/// A writer that keeps nothing but how much it was given.
struct ByteCount(usize);

impl io::Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T> Clone for Document<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

/// Shows no content, since a command holds its owner's environment.
impl<T> fmt::Debug for Document<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Document({} bytes)", self.0.len())
    }
}
