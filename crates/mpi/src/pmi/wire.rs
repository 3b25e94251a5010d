//! PMI's messages. Version 1 has a line of `key=value` with spaces between. Version 2 has a length
//! in six characters, and then `key=value;` with each semicolon of a value doubled.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const LENGTH_CHARACTERS: usize = 6;
const MESSAGE_BYTES: usize = 1 << 16;

/// How messages are framed. A conversation begins with version 1, and may ask for 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    One,
    Two,
}

/// A request or a response: its fields in order, of which `cmd` is the first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Message(Vec<(String, String)>);

impl Message {
    pub(super) fn new(command: &str) -> Self {
        Self::default().with("cmd", command)
    }

    pub(super) fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.push((key.to_owned(), value.to_string()));
        self
    }

    /// A field that is missing is empty.
    pub(super) fn get(&self, key: &str) -> &str {
        self.0.iter().find(|(found, _)| found == key).map_or("", |(_, value)| value)
    }

    /// The end of the stream is an error.
    pub(super) async fn read(
        stream: &mut (impl AsyncBufRead + Unpin),
        version: Version,
    ) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if version == Version::One {
            stream.take(MESSAGE_BYTES as u64).read_until(b'\n', &mut bytes).await?;
            bytes.pop_if(|last| *last == b'\n').ok_or(io::ErrorKind::UnexpectedEof)?;
            return Ok(Self::parse_line(&String::from_utf8_lossy(&bytes)));
        }
        let mut length = [0; LENGTH_CHARACTERS];
        stream.read_exact(&mut length).await?;
        let length = String::from_utf8_lossy(&length).trim().parse().ok();
        let length = length.filter(|&length| length <= MESSAGE_BYTES);
        bytes.resize(length.ok_or(io::ErrorKind::InvalidData)?, 0);
        stream.read_exact(&mut bytes).await?;
        Ok(Self::parse_fields(&String::from_utf8_lossy(&bytes)))
    }

    /// A `value` comes last, and may hold spaces.
    fn parse_line(line: &str) -> Self {
        let (fields, value) = match line.split_once(" value=") {
            Some((fields, value)) => (fields, Some(("value", value.trim_end()))),
            None => (line, None),
        };
        let fields = fields.split(' ').filter_map(|field| field.split_once('=')).chain(value);
        Self(fields.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    fn parse_fields(text: &str) -> Self {
        let mut message = Self::default();
        let mut field = String::new();
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            if letter != ';' || letters.next_if_eq(&';').is_some() {
                field.push(letter);
            } else if let Some((key, value)) = std::mem::take(&mut field).split_once('=') {
                message = message.with(key, value);
            }
        }
        message
    }

    pub(super) fn encode(&self, version: Version) -> String {
        let fields = self.0.iter();
        if version == Version::One {
            let fields: Vec<_> = fields.map(|(key, value)| format!("{key}={value}")).collect();
            return fields.join(" ") + "\n";
        }
        let body: String =
            fields.map(|(key, value)| format!("{key}={};", value.replace(';', ";;"))).collect();
        format!("{:<LENGTH_CHARACTERS$}{body}", body.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_value_comes_back_whole_in_both_versions() {
        let message = Message::new("put").with("key", "k").with("value", "a=b; c;");
        for version in [Version::One, Version::Two] {
            let text = message.encode(version);
            assert_eq!(Message::read(&mut text.as_bytes(), version).await.unwrap(), message);
        }
        assert_eq!(Message::new("finalize").encode(Version::Two), "13    cmd=finalize;");
    }

    #[tokio::test]
    async fn random_bytes_never_panic() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut read = 0;
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..30).map(|_| *rng.choice(b"    1=;v\n\xff").unwrap()).collect();
            for version in [Version::One, Version::Two] {
                read += usize::from(Message::read(&mut &bytes[..], version).await.is_ok());
            }
        }
        assert!(read > 1000);
    }
}
