//! Queues in which every job is of another size.

use rota_model::Amount;

use super::cluster::{Cluster, request};

#[test]
fn a_job_deep_in_a_long_queue_waits_only_for_the_next_full_pass() {
    let size = |memory_mib| request(Amount::cpus(1).with_memory_mib(memory_mib));
    let mut cluster = Cluster::new("policy = 'easy'", &[Amount::cpus(8).with_memory_mib(100)]);
    // None of these fits on the node.
    for memory_mib in 101..3000 {
        let spec = cluster.spec("ann");
        let session = cluster.scheduler.open_session(spec);
        cluster.scheduler.want(session, &size(memory_mib), 1);
    }
    assert!(cluster.run().is_empty());
    assert_eq!(cluster.scheduler.next_wakeup(), None);

    let first = cluster.submit("bob", size(10), 1);
    let last = cluster.submit("ann", size(10), 1);
    cluster.run();
    assert_eq!([first, last].map(|session| cluster.running(session)), [1, 0]);

    cluster.now = cluster.scheduler.next_wakeup().unwrap();
    assert!(cluster.now.0 < 100);
    cluster.run();
    assert_eq!(cluster.running(last), 1);
    assert_eq!(cluster.scheduler.next_wakeup(), None);
}
