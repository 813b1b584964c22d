//! Conditions that only the server can tell. The printed SQL tests them too, before its first change.

use binspool_mysql::literal::quote_text;

use crate::obstacle::Obstacle;
use crate::options::OnConflict;
use crate::plan::Plan;
use crate::row_checks::Findings;
use crate::shape::Action;
use crate::target::Target;

pub struct Guard {
    /// The table's name in the log.
    pub table: String,
    /// What stands in the way unless `condition` holds.
    pub obstacle: Obstacle,
    pub condition: String,
}

pub fn guards(plan: &Plan) -> Vec<Guard> {
    let mut guards = Vec::new();
    let overwrites = plan.options.on_conflict == OnConflict::Overwrite;
    for (name, findings) in plan.findings.iter().filter(|it| !it.1.actions.is_empty()) {
        for (obstacle, condition) in conditions(&plan.targets[name], findings, overwrites) {
            guards.push(Guard {
                table: name.to_string(),
                obstacle,
                condition,
            });
        }
    }
    guards
}

fn conditions(target: &Target, findings: &Findings, overwrites: bool) -> Vec<(Obstacle, String)> {
    let (db, table) = (quote_text(&target.name.db), quote_text(&target.name.table));
    let events = findings.actions.iter().map(|action| match action {
        Action::Insert => "'DELETE'",
        Action::Update => "'UPDATE'",
        Action::Delete if overwrites => "'INSERT','UPDATE'",
        Action::Delete => "'INSERT'",
    });
    let events = events.collect::<Vec<_>>().join(",");
    let granted = |view: &str, place: &str| {
        format!(
            "EXISTS(SELECT 1 FROM information_schema.{view}_PRIVILEGES WHERE PRIVILEGE_TYPE='TRIGGER' \
             AND REPLACE(GRANTEE,'''','')=CURRENT_USER(){place})"
        )
    };
    let sees_triggers = [
        granted("USER", ""),
        granted("SCHEMA", &format!(" AND {db} LIKE TABLE_SCHEMA")),
        granted(
            "TABLE",
            &format!(" AND TABLE_SCHEMA={db} AND TABLE_NAME={table}"),
        ),
    ];
    let mut conditions = vec![
        (Obstacle::TriggersUnseen, sees_triggers.join(" OR ")),
        (
            Obstacle::Trigger(None),
            format!(
                "NOT EXISTS(SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA={db} \
                 AND EVENT_OBJECT_TABLE={table} AND EVENT_MANIPULATION IN({events}))"
            ),
        ),
        (
            Obstacle::NonTransactional,
            format!(
                "NOT EXISTS(SELECT 1 FROM information_schema.TABLES t,information_schema.ENGINES e WHERE t.TABLE_SCHEMA={db} \
                 AND t.TABLE_NAME={table} AND e.ENGINE=t.ENGINE AND e.TRANSACTIONS<>'YES')"
            ),
        ),
    ];
    let known = target.cascades.iter().flat_map(|it| it.direct()).map(|it| {
        let [db, table] = [&it.child.db, &it.child.table].map(|it| quote_text(it));
        format!(" AND NOT(CONSTRAINT_SCHEMA={db} AND TABLE_NAME={table})")
    });
    let known: String = known.collect();
    for action in &findings.checked_actions {
        let (obstacle, rule) = match action {
            Action::Insert => (
                Obstacle::UnknownChildren,
                "DELETE_RULE IN('CASCADE','SET NULL')",
            ),
            Action::Update => (Obstacle::UnknownCascade, "UPDATE_RULE='SET NULL'"),
            Action::Delete => (
                Obstacle::UnknownCascade,
                "DELETE_RULE IN('CASCADE','SET NULL')",
            ),
        };
        conditions.push((
            obstacle,
            format!(
                "NOT EXISTS(SELECT 1 FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE UNIQUE_CONSTRAINT_SCHEMA={db} \
                 AND REFERENCED_TABLE_NAME={table} AND {rule}{known})"
            ),
        ));
    }
    conditions
}
