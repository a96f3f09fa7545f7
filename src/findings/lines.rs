//! Assembles lines of plain text from arbitrary bytes, in bounded memory.

/// How much of each end of a line is kept. A long frame has its function at one end and its
/// file at the other, and a report can start at the end of an endless line.
const END: usize = 4096;

#[derive(Debug, Default)]
pub struct LineBuffer {
    bytes: Vec<u8>,
}

impl LineBuffer {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(END.saturating_sub(self.bytes.len()).min(bytes.len()));
        self.bytes.extend_from_slice(head);
        self.bytes
            .extend_from_slice(&rest[rest.len().saturating_sub(END)..]);
        if self.bytes.len() > 4 * END {
            self.drop_middle();
        }
    }

    pub fn bytes(&mut self) -> &[u8] {
        self.drop_middle();
        &self.bytes
    }

    /// The line so far, without colours.
    pub fn take(&mut self) -> String {
        let mut line = String::from_utf8_lossy(self.bytes()).into_owned();
        self.bytes.clear();
        if line.contains('\x1b') {
            line = regex!(r"\x1b\[[0-9;]*m")
                .replace_all(&line, "")
                .into_owned();
        }
        line.truncate(line.trim_end().len());
        line
    }

    fn drop_middle(&mut self) {
        if self.bytes.len() > 2 * END {
            self.bytes.drain(END..self.bytes.len() - END);
        }
    }
}
