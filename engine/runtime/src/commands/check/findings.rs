//! What `check` has found, printed as it is found.

use binspool_io::report::printable;
use binspool_io::stdout::print_text;
use binspool_types::error::{Error, Severity};

#[derive(Default)]
pub struct Findings {
    failures: Vec<(&'static str, Severity)>,
    output: Option<Error>,
}

impl Findings {
    pub fn heading(&mut self, text: &str) {
        self.print(&format!("{}\n", printable(text)));
    }

    pub fn ok(&mut self, subject: &str, fact: &str) {
        self.entry("ok", subject, fact, &[]);
    }

    /// Capture works, but something may go wrong later.
    pub fn warn(&mut self, subject: &str, risk: &str, remedy: &[&str]) {
        self.entry("warn", subject, risk, remedy);
    }

    pub fn fail(&mut self, subject: &'static str, fault: &str, remedy: &[&str]) {
        self.failures.push((subject, Severity::Usage));
        self.entry("FAIL", subject, fault, remedy);
    }

    pub fn error(&mut self, subject: &'static str, error: &Error) {
        self.failures.push((subject, error.severity));
        self.entry("FAIL", subject, &error.cause, &[&error.remedy]);
    }

    fn entry(&mut self, verdict: &str, subject: &str, text: &str, remedy: &[&str]) {
        let mut entry = format!("  {verdict:<4}  {subject}: {}\n", printable(text));
        for line in remedy {
            entry += &format!("          {}\n", printable(line));
        }
        self.print(&entry);
    }

    fn print(&mut self, text: &str) {
        self.output = self.output.take().or(print_text(text).err());
    }

    pub fn verdict(self) -> Result<(), Error> {
        let severities = self.failures.iter().map(|&(_, severity)| severity);
        let Some(severity) = severities.max_by_key(|&severity| severity as u8) else {
            return self.output.map_or(Ok(()), Err);
        };
        let subjects: Vec<_> = self.failures.iter().map(|&(subject, _)| subject).collect();
        Err(Error {
            severity,
            cause: format!("the check fails for {}", subjects.join(", ")),
            remedy: "Do what stands under each FAIL, and check again".to_owned(),
        })
    }
}
