//! Where the store's blocking calls run.

use rota_store::Store;

type Work = Box<dyn FnOnce(&mut dyn Store) + Send>;

/// A store, and the means to run work on it in order.
pub struct Disk(Box<dyn FnMut(Work)>);

impl Disk {
    /// The store gets a thread of its own.
    pub fn on_thread(mut store: impl Store + 'static) -> std::io::Result<Self> {
        let (sender, queue) = std::sync::mpsc::channel::<Work>();
        std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            for work in queue {
                work(&mut store);
            }
        })?;
        let send = move |work| sender.send(work).expect("the store's thread outlives its disk");
        Ok(Self(Box::new(send)))
    }

    /// For a store that never blocks, where a run must repeat exactly.
    pub fn inline(mut store: impl Store + 'static) -> Self {
        Self(Box::new(move |work| work(&mut store)))
    }

    pub(super) fn run(&mut self, work: impl FnOnce(&mut dyn Store) + Send + 'static) {
        (self.0)(Box::new(work));
    }
}
