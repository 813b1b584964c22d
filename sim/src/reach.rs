//! The faults and the engine's paths that a sweep must reach.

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
        XaCommit "XA COMMIT"
        XaRollback "XA ROLLBACK"
        XaOnePhase "XA in one phase"
        SavepointRollback "rollback to a savepoint"
        Rollback "whole rollback"
        MyIsam "MyISAM group"
        Compressed "compressed group"
        MinimalImage "minimal row image"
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
        GtidsReused "GTIDs used again"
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
        Arrived "stopped at --until end"
        ResumedInside "resumed inside a transaction"
        ComparedByHeader "compared a large event by its header"
        ComparedBySignature "compared its last transaction on another server"
        RefusedReusedGtids "stopped at GTIDs that were used again"
        StartMoved "started after DDL that came meanwhile"
        Located "found its place by GTIDs"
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
    "Snapshot" {
        ChunkRead "read a chunk"
        ReadBehindBinlog "read while the binlog was ahead of it"
        LockingRead "read with locks"
        XaNotVisible "waited for an XA commit to become visible"
        RowsLeftOut "left out rows that had changed"
        ReadAgain "read rows again after partial images"
        ChunkDiscarded "discarded a chunk"
        CopyDelayed "lost its connection"
        CopyResumed "went on after a restart"
        DdlOnCopied "DDL on the table"
        AbandonedForKeys "fetched a transaction again for its keys"
        Copied "copied the table"
    }
    "Reader" {
        ReaderResumed "went on from a saved cursor"
        CrashInCursor "failed while it saved its cursor"
        ReaderSought "started at a txn"
    }
    "Eager sink" {
        EagerConfirmed "went on after the commit of rows that had left"
        EagerUndone "undid rows that the log took back"
        EagerRestarted "undid rows after a restart"
        EagerReplaced "other rows took the numbers of undone ones"
    }
}

/// How often each path was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach([u64; LABELS.len()]);

impl Reach {
    pub const NONE: Self = Self([0; LABELS.len()]);

    pub fn add(&mut self, path: Path) {
        self.0[path as usize] += 1;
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
        never
            .map(|((heading, label), _)| format!("{heading}: {label}"))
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
        Ok(())
    }
}
