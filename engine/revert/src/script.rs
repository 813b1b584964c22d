//! The undo as a script for the stock client.
//!
//! Plain SQL cannot branch or raise an error. So each step notes its failure in `@problems`, the commit is prepared only
//! if that is empty, and a variable is then set to its text, which the server refuses and quotes. This also holds for a
//! client that goes on after errors.

use std::io::Write;

use binspool_log::disk::Disk;
use binspool_types::error::ChangeError;
use binspool_types::value::Result;

use crate::guards::guards;
use crate::obstacle::Obstacle;
use crate::options::OnConflict;
use crate::plan::{Plan, count_changes};
use crate::statement::{Destination, Expect, write_text};
use crate::undo::{session_setup, undo};

const WRITE_SIZE: usize = 256 << 10;
const FAIL_ON_PROBLEMS: &str = "SELECT @problems AS not_undone FROM DUAL WHERE @problems<>'';\n\
    SET sql_safe_updates=IF(@problems='','OFF',CONCAT('not committed because of',@problems));\n";
const COMMIT_UNLESS_PROBLEMS: &str = "\nSET @ending=IF(@problems='','COMMIT','DO 0');\n\
    PREPARE ending FROM @ending;\nEXECUTE ending;\nROLLBACK;\n";

struct Script<'a> {
    out: &'a mut dyn Write,
    text: Vec<u8>,
    on_conflict: OnConflict,
}

/// Refuses what cannot be undone before writing anything. The plan has its warnings when `start` is called.
pub fn write_script(
    plan: &mut Plan,
    disk: &mut dyn Disk,
    start: impl FnOnce(&Plan),
    out: &mut dyn Write,
) -> std::result::Result<(), ChangeError> {
    plan.examine(disk, None)?;
    refuse_unprintable_names(plan);
    plan.settle()?;
    start(plan);
    let on_conflict = plan.options.on_conflict;
    let mut script = Script {
        out,
        text: Vec::new(),
        on_conflict,
    };
    script.comment(&format!(
        "binspool: undoes {} of {}, last change first, with --on-conflict {}",
        count_changes(plan.rows),
        plan.options.subject(),
        on_conflict.word()
    ));
    for warning in &plan.warnings {
        script.comment(&format!("warning: {warning}"));
    }
    for statement in session_setup() {
        script.put([&statement, ";\n"]);
    }
    script.put(["SET @problems='';\n"]);
    for guard in guards(plan) {
        if !guard
            .obstacle
            .allowance()
            .is_some_and(|it| plan.options.allows(it))
        {
            let why = guard.obstacle.describe(&guard.table);
            script.step(guard.condition.as_bytes(), Expect::Necessity, &why)?;
        }
    }
    script.put([FAIL_ON_PROBLEMS, "START TRANSACTION;\n"]);
    undo(plan, disk, &mut script)?;
    script.put([COMMIT_UNLESS_PROBLEMS, FAIL_ON_PROBLEMS]);
    Ok(script.flush()?)
}

/// Some clients take a backslash in a quoted name for an escape, and would then run values as their own commands.
fn refuse_unprintable_names(plan: &mut Plan) {
    for (logged, target) in &plan.targets {
        let columns = target.definition.iter().flat_map(|it| &it.columns);
        let logged_columns = plan.findings.get(logged).into_iter();
        let children = target.cascades.iter().flat_map(|it| it.direct());
        let children = children.flat_map(|it| {
            [&it.child.db, &it.child.table]
                .into_iter()
                .chain(&it.columns)
        });
        let tables = [&target.name.db, &target.name.table]
            .into_iter()
            .chain(children)
            .chain(logged_columns.flat_map(|it| &it.columns));
        for name in tables
            .map(String::as_str)
            .chain(columns.map(|it| &*it.name))
        {
            if name.ends_with('\\') || name.contains("\\`") || name.contains(['\r', '\n']) {
                (plan.obstacles).add(logged, Obstacle::Unprintable(name.to_owned()));
            }
        }
    }
}

impl Script<'_> {
    fn put<const N: usize>(&mut self, parts: [&str; N]) {
        self.text.extend(parts.iter().flat_map(|it| it.bytes()));
    }

    fn comment(&mut self, text: &str) {
        self.put(["-- ", &text.replace(char::is_control, " "), "\n"]);
    }

    fn note_problem(&mut self, unless: &[u8], label: &str) {
        self.text.extend_from_slice(b"SET @problems=IF(");
        self.text.extend_from_slice(unless);
        self.text
            .extend_from_slice(b",@problems,LEFT(CONCAT(@problems,' [',");
        write_text(label, &mut self.text);
        self.text.extend_from_slice(b",']'),2000));");
    }

    fn list_if(&mut self, condition: [&[u8]; 3], label: &str) {
        self.text.extend_from_slice(b"SELECT ");
        write_text(label, &mut self.text);
        self.text
            .extend_from_slice(b" AS left_alone FROM DUAL WHERE ");
        self.text.extend(condition.into_iter().flatten());
        self.text.push(b';');
    }

    fn flush(&mut self) -> Result {
        self.out
            .write_all(&self.text)
            .map_err(ChangeError::Output)?;
        self.text.clear();
        Ok(())
    }
}

impl Destination for Script<'_> {
    fn step(&mut self, sql: &[u8], expect: Expect, label: &str) -> Result {
        if matches!(expect, Expect::Success | Expect::Change) {
            self.text.extend_from_slice(sql);
            self.text.extend_from_slice(b";\n  ");
        }
        // After an error, `ROW_COUNT()` is -1.
        match (expect, self.on_conflict) {
            (Expect::Success, _) => self.note_problem(b"ROW_COUNT()>=0", label),
            (Expect::Change, OnConflict::Stop) => self.note_problem(b"ROW_COUNT()=1", label),
            (Expect::Change, _) => {
                self.put(["SET @rows=ROW_COUNT();"]);
                self.note_problem(b"@rows>=0", label);
                self.list_if([b"@rows=0", b"", b""], label);
            }
            (Expect::Truth, _) => self.list_if([b"NOT(", sql, b")"], label),
            (Expect::Necessity, _) => {
                // If the expression fails, the variable stays false.
                self.put(["SET @is_so=0;SET @is_so=("]);
                self.text.extend_from_slice(sql);
                self.put([");\n  "]);
                self.note_problem(b"@is_so", label);
            }
        }
        self.text.push(b'\n');
        if self.text.len() >= WRITE_SIZE {
            self.flush()?;
        }
        Ok(())
    }

    fn begin_transaction(&mut self, txn: u64) -> Result {
        self.put(["\n-- txn ", &txn.to_string(), "\n"]);
        Ok(())
    }

    fn end_row(&mut self) -> Result {
        Ok(())
    }
}
