//! Whether a member of a cluster still gets the cluster's writes.
//!
//! A member that has left goes on answering, with a binlog that no longer grows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    Galera,
    ReplicationGroup,
}

impl Cluster {
    /// The server may refuse this query. Membership is then unknown.
    pub fn membership_query(self) -> &'static str {
        match self {
            Self::Galera => "SHOW GLOBAL STATUS LIKE 'wsrep_cluster_status'",
            // A former member that takes writes is a source of its own.
            Self::ReplicationGroup => {
                "SELECT 'left', SUM(MEMBER_STATE = 'UNREACHABLE') * 2 >= COUNT(*) OR (@@global.read_only \
                 AND NOT SUM(MEMBER_ID = @@global.server_uuid AND MEMBER_STATE IN ('ONLINE', 'RECOVERING'))) \
                 FROM performance_schema.replication_group_members"
            }
        }
    }

    /// Reads the second cell of the answer.
    pub fn has_left(self, cell: &str) -> bool {
        match self {
            Self::Galera => cell != "Primary",
            Self::ReplicationGroup => cell == "1",
        }
    }
}
