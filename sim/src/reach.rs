//! The faults and the engine's paths that a sweep must reach.

use crate::aim::{FAULTS, Fault, STATES};

macro_rules! paths {
    ($($heading:literal { $($path:ident $label:literal)+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Path { $($($path,)+)+ }

        /// The heading and the label of each path, in the order of the enum.
        const LABELS: &[(&str, &str)] = &[$($(($heading, $label),)+)+];
    };
}

paths! {
    "Workload" {
        GiantCell "giant cell"
        GiantUpdate "giant update"
        MultiPacketEvent "event over 16 MiB"
        EmptyPacket "event that ends on the packet edge"
        PastFourGib "event past 4 GiB in its file"
        Ddl "DDL"
        CreateAsSelect "CREATE TABLE AS SELECT"
        TypeChanged "change of a column's type"
        KeyChanged "change of the key"
        Swap "swap of two tables"
        PartitionEmptied "partition dropped or truncated"
        XaCommit "XA COMMIT"
        XaRollback "XA ROLLBACK"
        XaOnePhase "XA in one phase"
        SavepointRollback "rollback to a savepoint"
        Rollback "whole rollback"
        MyIsam "MyISAM group"
        Compressed "compressed group"
        MinimalImage "minimal row image"
        JsonEdits "partial update of JSON"
        FailedReplace "failed CREATE OR REPLACE"
        Fragmented "rows event in fragments"
    }
    "Server" {
        Rotation "rotation"
        ChecksumsSwitched "checksums switched"
        ServerRestart "restart"
        TornTransaction "torn transaction"
        Failover "failover"
        GaleraFailover "failover to a Galera node with the same id"
        Purge "purge"
        DomainDeleted "GTID domain deleted"
        NeededFilePurged "purge of a file that is needed"
        QueryKilled "killed query"
        DecoyMet "host that must not be read from"
        DumpByGtid "dump by GTID"
    }
    "Network" {
        Refused "connection refused"
        Reset "reset"
        Stall "stall"
        HalfOpen "half-open link"
        WriteTimeout "server's write timeout"
        OneByteRead "read of one byte"
        FlippedOnTheWire "flipped bit"
        Storm "caught up on connections of a few events each"
    }
    "Disk" {
        Kill "process killed"
        PowerLoss "power lost"
        CrashInWrite "crash in mid-write"
        CrashInRecovery "crash during recovery"
        WriteLost "unsynced write lost"
        WriteTorn "unsynced write torn"
        WriteOvertook "unsynced write landed past a lost one"
        TruncationLost "unsynced truncation lost"
        NameLost "unsynced directory entry lost"
        FailedSync "failed sync"
        FailedWrite "failed write"
        ShortWrite "short write"
        FullDisk "full disk"
        FlippedOnDisk "flipped bit"
    }
    "Capture" {
        TailCut "cut a torn tail"
        PassedMark "kept commits past the mark"
        OpenTransactionKept "kept a part of an open transaction"
        RecoveriesCompared "recovered as an undisturbed copy did"
        Reopened "recovered after the disk failed"
        GaveUp "exited with 1"
        Stopped "stopped on request"
        Arrived "stopped at --until"
        ResumedInside "resumed inside a transaction"
        ComparedByHeader "compared a large event by its header"
        ComparedBySignature "compared its last transaction on another server"
        RareStep "took a rare step early"
        StartMoved "started after DDL that came meanwhile"
        Located "found its place by GTIDs"
        Repeated "passed over a transaction that it had from the primary"
        Scanned "scanned the binlog for DDL"
        DiscoveredAgain "read definitions in mid-stream"
        CutToSavepoint "cut back to a savepoint"
        SearchedForSavepoint "looked for an old savepoint on the disk"
        AbandonedRolledBack "took back a rolled-back transaction"
        AbandonedTorn "took back a torn transaction"
        AbandonedElsewhere "took back a transaction after a failover"
        AbandonedCompressed "took back half a compressed transaction"
        AbandonedForSchema "took back rows of an unknown table"
        WaitedForReplica "waited for a replica that was behind"
        TookNewId "took a new server id after a clash"
        HistoryDeleted "deleted history behind a cursor"
        Resumed "went on after a pause at --max-bytes"
        NeverFits "met a transaction larger than --max-bytes"
        Repaired "repaired the log"
        CrashInRepair "crashed during a repair"
        Refetched "fetched again what a repair had cut"
        DamageReported "reported damage"
        DamageOutlived "outlived damage past the mark, or in one copy of it"
    }
    "On a copy of the directory" {
        RetentionJudged "retention deleted exactly what it may"
        HistoryJudged "history agreed with the rows"
        StatementListed "history listed a kept statement"
        RepairJudged "a repair kept all that was sound"
        SuccessorJudged "went on from a changed server, or refused it"
        ImpostorJudged "took nothing from an impostor"
        ResumedGroupCompared "refused other rows under the GTID of a resumed transaction"
        RemadeDomainRead "read a domain that was deleted and made anew"
        TearScanned "passed a torn file after several scans"
        SwappedCopiesEnded "ended the copies of two tables that swap names"
        RequestJudged "a step after a snapshot had its exact effect"
        ReleaseOpened "a directory of 0.1.0 opened through crashes"
        RefusalSkipped "a refused change was found and skipped"
        StandbyTookOver "a standby took over"
        StandbyInherited "a standby passed over its own snapshot"
        WriterSteppedDown "a paused writer became a standby"
        RowsRepaired "single rows were delivered again"
    }
    "Snapshot" {
        ChunkRead "read a chunk"
        ReadBehindBinlog "read while the binlog was ahead of it"
        LockingRead "read with locks"
        XaNotVisible "waited for an XA commit to become visible"
        RowsLeftOut "left out rows that had changed"
        ReadAgain "read rows again after partial images"
        ChunkDiscarded "discarded a chunk"
        ChunkInParts "committed a chunk in several parts"
        ExtraChunk "committed a chunk of an extra connection"
        CopiedTogether "copied several small tables at once"
        FewerConnections "lost an extra connection"
        CopyDelayed "lost its connection"
        CopyResumed "went on after a restart"
        ReadSpoiled "got no answer, an error or a wrong result"
        DdlOnCopied "DDL on the table"
        AbandonedForKeys "fetched a transaction again for its keys"
        CopiedAfterXa "copied again after an XA commit from before the start"
        Copied "copied a table"
        ViewTaken "read a table in one piece from a view"
        TableLocked "read a table in one piece under locks"
        CopyOwed "found that DDL had changed rows"
        WishTaken "was asked for a table by a sink"
    }
    "Reader" {
        ReaderResumed "went on from a saved cursor"
        CrashInCursor "failed while it saved its cursor"
        ReaderSought "started at a txn"
        Overtaken "was told that retention had passed it"
        Decoded "decoded the server's files"
    }
    "Refusal" {
        RefusedReset "a reset server"
        RefusedRestored "a restored server"
        RefusedRolledBack "a server that was rolled back in its file"
        RefusedReusedGtids "a replica with reused GTIDs"
        RefusedDiverged "a diverged replica"
        RefusedStranger "a stranger"
        RefusedUnlogged "unlogged updates"
        RefusedMisconfigured "wrong settings"
        RefusedUnreadable "an incident, or events that are unknown or make no sense"
        RefusedPurge "a purge"
        RefusedGap "rows that the binlog lacks"
        RefusedUnknownTable "rows of an unknown table"
        RefusedLabel "a label that the server cannot print"
        RefusedOption "a wrong --from, --until, --source or --dir"
        RefusedPattern "an --exclude-column that matches no column"
        RefusedSnapshot "a snapshot that lacks locks or a grant"
        RefusedForgery "a file of another log, place or format"
        RefusedOtherRefetch "other transactions after a repair"
        RefusedLateLog "a log that starts too late for a sink"
        RefusedOtherChunks "a restored log whose snapshot went otherwise"
        RefusedLostCheckpoint "a target that has lost its checkpoint"
        RefusedRival "a target that another process has taken"
        RefusedForeignCheckpoint "a checkpoint that the log cannot go on from"
    }
    "Operator" {
        Refiltered "changed the filters"
        AbandonedForFilters "changed them inside a transaction"
        DirectoryLost "lost the directory"
        DirectoryRestored "restored the directory"
        MarkLost "deleted the mark"
        SegmentDeleted "deleted the oldest segment"
        Renumbered "repaired with --renumber"
        SinkAdded "added a sink"
        SinkRemoved "removed a sink"
        TargetRestored "restored a target"
        TargetTableDeleted "deleted a table from a target"
        Rival "started a second process"
    }
    "Sinks" {
        FilesEqual "files held each change once"
        KafkaEqual "Kafka held each change once"
        StdoutEqual "stdout had each change"
        MySqlEqual "MySQL equalled the source"
        PostgresEqual "PostgreSQL equalled the source"
        PostgresSwept "PostgreSQL swept a table"
        SearchEqual "Elasticsearch equalled the source"
        IcebergEqual "Iceberg equalled the source"
        HttpEqual "an HTTP endpoint held each change once"
        BatchRepeated "sent a batch again under its key"
        BatchShrunk "met an endpoint's limit on size"
        ChangeSentAlone "sent a change that is larger than a batch"
        RetryAfter "was told to retry later"
        ForeignCheckpointTaken "went on from the checkpoint of another log"
        TargetAltered "altered a table"
        TopicsEqual "Kafka equalled the source by key"
        KeyFormKept "kept keys of another form out of a topic"
        TableSwept "deleted the rows that a copy had not named"
        IndexRebuilt "replaced an index"
        TableFilling "said that a table which differed was not whole"
        OtherSourceRefused "kept a second source out of its tables"
        FinishedEarly "finished while capture went on"
        RequestLost "lost request"
        AnswerLost "lost answer"
        RequestLate "late request"
        Zombie "zombie writer"
        Fenced "fenced a writer"
        EagerUndone "undid rows that had left before their commit"
    }
    "Rules" {
        RulesChanged "changed between processes"
        RulesChangedInCopy "changed during a copy"
        RouteChanged "sent a table elsewhere"
        ShardsMerged "merged shards"
        ShardSwept "swept one shard of a merged table"
        ShardColumnMoved "moved one shard's values to another column"
        IndexJoined "gave a shard an index that was there"
        RuledMySqlEqual "MySQL equalled the source under them"
        RuledPostgresEqual "PostgreSQL equalled it under them"
        RuledSearchEqual "Elasticsearch equalled the source under them"
        RuledKafkaEqual "Kafka equalled the source under them"
    }
}

const COUNTERS: usize = LABELS.len() + STATES.len() * FAULTS.len();

fn pair(state: usize, fault: Fault) -> usize {
    LABELS.len() + state * FAULTS.len() + fault as usize
}

/// How often each path was reached, and each pair of a state and a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach([u64; COUNTERS]);

impl Reach {
    pub const NONE: Self = Self([0; COUNTERS]);

    pub fn add(&mut self, path: Path) {
        self.0[path as usize] += 1;
    }

    pub fn add_pair(&mut self, state: usize, fault: Fault) {
        self.0[pair(state, fault)] += 1;
    }

    pub fn times(&self, path: Path) -> u64 {
        self.0[path as usize]
    }
}

/// The reach of many seeds.
#[derive(Clone, Debug)]
pub struct Tally {
    times: Reach,
    seeds: Reach,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            times: Reach::NONE,
            seeds: Reach::NONE,
        }
    }
}

impl Tally {
    pub fn add(&mut self, reach: &Reach) {
        for (path, &times) in reach.0.iter().enumerate() {
            self.times.0[path] += times;
            self.seeds.0[path] += times.min(1);
        }
    }

    pub fn unreached(&self) -> Vec<String> {
        let never = LABELS
            .iter()
            .zip(self.seeds.0)
            .filter(|(_, seeds)| *seeds == 0);
        let paths = never.map(|((heading, label), _)| format!("{heading}: {label}"));
        let pairs = (0..STATES.len()).flat_map(|state| FAULTS.map(|fault| (state, fault)));
        let pairs = pairs.filter(|&(state, fault)| self.seeds.0[pair(state, fault)] == 0);
        paths
            .chain(pairs.map(|(state, fault)| format!("{fault:?} just after {}", STATES[state].2)))
            .collect()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut current = "";
        for (path, &(heading, label)) in LABELS.iter().enumerate() {
            if std::mem::replace(&mut current, heading) != heading {
                writeln!(f, "{heading:<52} {:>10} {:>12}", "seeds", "times")?;
            }
            writeln!(
                f,
                "  {label:<50} {:>10} {:>12}",
                self.seeds.0[path], self.times.0[path]
            )?;
        }
        writeln!(
            f,
            "{:<40} {:>10} {:>11} {:>12}",
            "Seeds with a fault just after", "kill", "power loss", "failure"
        )?;
        for (state, (_, _, name, ..)) in STATES.iter().enumerate() {
            let [kill, power, failure] = FAULTS.map(|fault| self.seeds.0[pair(state, fault)]);
            writeln!(f, "  {name:<38} {kill:>10} {power:>11} {failure:>12}")?;
        }
        Ok(())
    }
}
