//! Keeps the head and the tail of a stream of any length.

use std::collections::VecDeque;

#[derive(Clone, Debug, Default)]
pub struct Capped {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capped {
    pub fn new(limit: usize) -> Self {
        Self {
            half: limit / 2,
            ..Self::default()
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(first);
        let (skipped, kept) = rest.split_at(rest.len().saturating_sub(self.half));
        let excess = (self.tail.len() + kept.len()).saturating_sub(self.half);
        self.tail.drain(..excess);
        self.tail.extend(kept);
        self.dropped += (skipped.len() + excess) as u64;
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.head.clone();
        if self.dropped > 0 {
            bytes.extend(format!("\n[... {} bytes left out ...]\n", self.dropped).bytes());
        }
        bytes.extend(&self.tail);
        bytes
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.to_bytes()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_both_ends_however_the_stream_is_cut() {
        for step in 1..=26 {
            let mut capped = Capped::new(8);
            for chunk in b"abcdefghijklmnopqrstuvwxyz".chunks(step) {
                capped.push(chunk);
            }
            assert_eq!(capped.to_text(), "abcd\n[... 18 bytes left out ...]\nwxyz");
        }
    }

    #[test]
    fn keeps_a_short_stream_whole() {
        let mut capped = Capped::new(8);
        capped.push(b"abcdefgh");
        assert_eq!(capped.to_text(), "abcdefgh");
    }
}
