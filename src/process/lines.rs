//! Cuts a stream into lines, in bounded memory.

const LONGEST: usize = 1 << 20;

#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    /// Each line keeps its newline. An endless one comes in pieces without.
    pub fn push(&mut self, bytes: &[u8], mut sink: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() > LONGEST {
                self.finish(&mut sink);
            }
        }
    }

    pub fn finish(&mut self, mut sink: impl FnMut(&[u8])) {
        if !self.partial.is_empty() {
            sink(&self.partial);
            self.partial.clear();
        }
    }
}
