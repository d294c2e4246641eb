//! What the cores of a node know of their cluster.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::{NodeId, Table};

/// A node's membership. It is there from before the first core starts.
pub struct Cluster {
    /// This node.
    pub me: NodeId,
    /// The version of the table in which this process joined.
    pub incarnation: u64,
    version: AtomicU64,
    table: Mutex<Arc<Table>>,
}

impl Cluster {
    /// `table` is the one in which `me` has joined.
    pub fn new(me: NodeId, table: Table) -> Self {
        Self {
            me,
            incarnation: table.version,
            version: AtomicU64::new(table.version),
            table: Mutex::new(Arc::new(table)),
        }
    }

    /// The version of [`Cluster::table`], at the cost of one load.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The latest table that this node has seen. Only what etcd has committed gets here.
    pub fn table(&self) -> Arc<Table> {
        self.table.lock().expect("a panic ends the process").clone()
    }

    /// Takes `table` if it is newer, and says so. The caller then wakes the cores.
    pub fn install(&self, table: Arc<Table>) -> bool {
        let mut current = self.table.lock().expect("a panic ends the process");
        let newer = table.version > current.version;
        if newer {
            *current = table;
            self.version.store(current.version, Ordering::Release);
        }
        newer
    }
}
