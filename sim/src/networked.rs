//! The second level: the shipped tokio driver, on turmoil's network and clock.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use binspool::driver::{DiskRunner, Observer, drive};
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::{Request, Wishes};
use binspool_io::network::Network;
use binspool_log::storage::{DiskJob, Mark};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use turmoil::net::{TcpListener, TcpStream};

use crate::link::Arrival;
use crate::memory::{Account, charge};
use crate::plan::Plan;
use crate::verdict::{Invariant, Verdict};
use crate::world::{Summary, World};

const SOURCE: &str = "source";
const BINSPOOL: &str = "binspool";
const PORT: u16 = 3306;
/// Turmoil pays for every tick, busy or idle, so ticks are long.
const TICK: Duration = Duration::from_millis(100);

/// The world, as the hosts share it.
struct Stage {
    world: RefCell<World>,
    /// Set when the process has exited, or has broken an invariant.
    ending: RefCell<Option<Verdict>>,
    stop: Notify,
}

impl Stage {
    fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        charge(Account::Simulator, || act(&mut self.world.borrow_mut()))
    }

    /// A dead process runs on to the end of the tick, and what it does then is ignored.
    fn is_silenced(&self) -> bool {
        self.ending.borrow().is_some() || self.world.borrow().process_is_dead()
    }

    fn judge<T>(&self, act: impl FnOnce(&mut World) -> Verdict<T>) -> Option<T> {
        if self.is_silenced() {
            return None;
        }
        let verdict = self.with(act);
        verdict
            .map_err(|violation| self.ending.replace(Some(Err(violation))))
            .ok()
    }
}

pub fn run(plan: &Plan) -> Verdict<Summary> {
    let mut plan = plan.clone();
    // Each of these would take very many ticks.
    plan.longest_read = plan.longest_read.max(200);
    plan.faults.disk_hang = 0;
    // All hosts have one address here.
    plan.decoy = None;
    // The driver would start real TLS.
    plan.dialect.has_tls = false;
    let stage = Rc::new(Stage {
        world: RefCell::new(World::new(&plan)),
        ending: RefCell::default(),
        stop: Notify::new(),
    });
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.rng.bits())
        .epoch(SystemTime::UNIX_EPOCH)
        .tick_duration(TICK)
        .max_message_latency(TICK)
        .simulation_duration(Duration::MAX)
        .build();
    sim.host(SOURCE, || listen(stage.clone()));
    sim.host(BINSPOOL, || process(stage.clone()));
    let mut restart_at = None;
    loop {
        if let Err(error) = sim.step() {
            return Err(Invariant::NoPanic.broken(error.to_string()));
        }
        let ending = stage.ending.take().transpose()?;
        let now = sim.elapsed();
        if restart_at.is_none() && (ending.is_some() || stage.is_silenced()) {
            sim.crash(BINSPOOL);
            restart_at = stage.with(World::end_process)?;
            if restart_at.is_none() {
                return stage.with(World::finish);
            }
        }
        stage.with(|world| world.run_until(now))?;
        if restart_at.take_if(|at| *at <= now).is_some() {
            sim.bounce(BINSPOOL);
        }
    }
}

async fn listen(stage: Rc<Stage>) -> turmoil::Result {
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
    let mut connections = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = connections.join_next() => drop(ended?),
            accepted = listener.accept() => drop(connections.spawn_local(serve(stage.clone(), accepted?.0))),
        }
    }
}

async fn serve(stage: Rc<Stage>, mut stream: TcpStream) -> io::Result<()> {
    let Some(Some(mut link)) = stage.judge(|world| world.connect(0)) else {
        return Ok(());
    };
    let mut request = [0; 512];
    loop {
        let (arrival, now) =
            stage.with(|world| (link.arrival(&world.source, world.now), world.now));
        match arrival {
            Arrival::Bytes(bytes) => {
                let count = stream.write(bytes).await?;
                link.take(count, now);
            }
            Arrival::Nothing(_) => match timeout(TICK, stream.read(&mut request)).await {
                Ok(Ok(0) | Err(_)) => return Ok(()),
                Ok(Ok(count)) => stage.with(|world| world.send(&mut link, &request[..count])),
                Err(_elapsed) => {}
            },
            Arrival::Closed => return Ok(()),
        }
    }
}

async fn process(stage: Rc<Stage>) -> turmoil::Result {
    let config = stage
        .with(World::start_process)
        .map_err(|violation| violation.to_string())?;
    let (mut disk, mut observer) = (
        Runner {
            stage: &stage,
            job: None,
        },
        &*stage,
    );
    let mut driver = pin!(drive(
        config,
        &Turmoil,
        &mut disk,
        &mut observer,
        stage.stopped()
    ));
    let result =
        poll_fn(|context| charge(Account::Capture, || driver.as_mut().poll(context))).await;
    if stage.judge(|world| world.exited(result)).is_some() {
        stage.ending.replace(Some(Ok(())));
    }
    Ok(())
}

impl Stage {
    /// A request that an earlier process did not live to see is not meant for this one.
    async fn stopped(&self) {
        while !self.with(World::take_stop_request) {
            self.stop.notified().await;
        }
    }
}

struct Turmoil;

impl Network for Turmoil {
    type Stream = TcpStream;

    fn connect(&self, _host: usize) -> impl Future<Output = io::Result<TcpStream>> {
        TcpStream::connect((SOURCE, PORT))
    }
}

struct Runner<'a> {
    stage: &'a Stage,
    /// The running job, with the time of its next step.
    job: Option<(DiskJob, Instant)>,
}

impl DiskRunner for Runner<'_> {
    fn start(&mut self, job: DiskJob) {
        let due = Instant::now() + self.stage.with(World::disk_pause);
        assert!(
            self.job.replace((job, due)).is_none(),
            "two disk jobs at once"
        );
    }

    async fn finished(&mut self) -> DiskJob {
        while let Some((_, due)) = self.job {
            sleep_until(due).await;
            let Some((mut job, _)) = self.job.take().filter(|_| !self.stage.is_silenced()) else {
                break;
            };
            let is_done = self.stage.with(|world| world.step_job(&mut job));
            self.stage.stop.notify_one();
            if is_done {
                return job;
            }
            self.start(job);
        }
        pending().await
    }
}

impl Observer for &Stage {
    fn notice(&mut self, notice: &Notice) {
        self.judge(|world| world.noticed(notice));
    }

    fn requests(&mut self) -> Option<Vec<Request>> {
        self.with(World::take_requests)
    }

    fn wishes(&mut self) -> Option<Wishes> {
        self.with(World::take_wishes)
    }

    fn committed(&mut self, mark: &Mark) {
        self.judge(|world| world.committed(*mark));
    }
}
