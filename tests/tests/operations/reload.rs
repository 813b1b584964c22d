//! SIGHUP.

use std::fs;

use binspool_tests::{Capture, Process, Server, Signal, binspool_command};

use crate::support::{announced_address, get, servers, status};

struct Service<'a> {
    run: Process,
    capture: Capture,
    server: &'a Server,
}

impl<'a> Service<'a> {
    fn start(capture: Capture, server: &'a Server, rest: &str) -> Self {
        Self::write(&capture, server, rest);
        let run = Process::spawn(
            binspool_command()
                .args(["run", "--config"])
                .arg(capture.scratch().join("binspool.toml")),
        );
        run.wait_for_stderr("capturing");
        Self {
            run,
            capture,
            server,
        }
    }

    fn write(capture: &Capture, server: &Server, rest: &str) {
        let text = format!(
            "source = {:?}\ndir = {:?}\nmetrics = \"127.0.0.1:0\"\n{rest}",
            server.url(),
            capture.dir()
        );
        fs::write(capture.scratch().join("binspool.toml"), text).unwrap();
    }

    /// Returns what it says of the file.
    fn reload(&self, rest: &str) -> String {
        let said = || {
            Vec::from_iter(
                self.run
                    .stderr()
                    .lines()
                    .filter(|it| it.contains("binspool.toml"))
                    .map(str::to_owned),
            )
        };
        let before = said().len();
        Self::write(&self.capture, self.server, rest);
        self.run.signal(Signal::HUP);
        self.run.wait_for("the reload", || said().len() > before);
        said().remove(before)
    }

    fn connections(&self) -> usize {
        self.run.stderr().matches("capturing").count()
    }
}

#[test]
fn sinks_change_on_the_same_connection_and_a_bad_file_changes_nothing() {
    for server in servers() {
        let (capture, target) = (
            Capture::new(&server, &[]),
            Server::shared_target(server.version()),
        );
        let folder = capture.scratch().join("out");
        let lines = || {
            fs::read_dir(&folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter(|it| it.path().extension().is_some_and(|it| it == "jsonl"))
                .flat_map(|it| fs::read_to_string(it.path()))
                .collect::<String>()
        };
        let (files, copy) = (format!("file:{}", folder.display()), target.sink_url());
        let service = Service::start(capture, &server, &format!("sink = [{files:?}]"));
        let has = |table: &str, id: u32| {
            target
                .session()
                .query(&format!("SELECT 1 FROM d.{table} WHERE id = {id}"))
                .is_ok_and(|it| !it.is_empty())
        };
        server.execute("CREATE TABLE d.other (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1, 'a'); INSERT INTO d.other VALUES (1)");

        assert!(
            service
                .reload(&format!("sink = [{files:?}, \"{copy}?exclude=d.other\"]"))
                .ends_with("changes sink")
        );
        service.run.wait_for("the new sink", || has("t", 1));
        assert!(!has("other", 1));
        let sinks = format!("sink = [{files:?}, {copy:?}]");
        service.reload(&sinks);
        service
            .run
            .wait_for("the table that was left out", || has("other", 1));
        assert!(service.reload(&sinks).ends_with("changes nothing"));

        for (bad, why) in [
            ("sink = [\"mysql://u:sesame@", "not TOML"),
            ("sink = [\"carrier://pigeon\"]", "no kind"),
            ("name = \"other\"", "cannot change"),
            ("exclude-column = [\"d.t.typo\"]", "typo"),
        ] {
            let said = service.reload(bad);
            assert!(
                said.starts_with("error: ") && said.contains(why) && !said.contains("sesame"),
                "{said}"
            );
        }
        server.execute("INSERT INTO d.t VALUES (2, 'b')");
        service.run.wait_for("both sinks", || {
            has("t", 2) && lines().contains(r#""id":2"#)
        });
        assert_eq!(service.connections(), 1);

        target.execute("INSERT INTO d.t VALUES (3, 'own')");
        server.execute("INSERT INTO d.t VALUES (3, 'c')");
        let address = announced_address(&service.run, "serving http://");
        service.run.wait_for("a failing health check", || {
            get(&address, "/healthz").0 == 503
        });
        assert!(get(&address, "/healthz").1.contains("has stopped"));
        service.capture.spawn("skip", &[&copy]).finish().success();
        service
            .run
            .wait_for("a good health check", || get(&address, "/healthz").0 == 200);
        assert!(get(&address, "/metrics").1.contains(&format!(
            "binspool_sink_skipped_total{{name=\"mysql://127.0.0.1:{}\"}} 1",
            target.port()
        )));

        service.reload(&format!("sink = [{files:?}]\nexclude = [\"d.other\"]"));
        service
            .run
            .wait_for("the new filter", || service.connections() == 2);
        server.execute("INSERT INTO d.other VALUES (40); INSERT INTO d.t VALUES (4, 'd')");
        service
            .run
            .wait_for("the last row", || lines().contains(r#""id":4,"#));
        assert!(
            !has("t", 4)
                && !lines().contains(r#""id":40"#)
                && lines().matches(r#""id":2,"#).count() == 1
        );
        assert_eq!(status(&service.capture)["running"], true);
        service.run.terminate().success();
    }
}

#[test]
fn new_contents_of_the_mask_key_file_are_taken() {
    // Test case 2 of RFC 4231.
    const HASH: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    for server in servers() {
        server.execute("CREATE TABLE d.masked (id INT PRIMARY KEY, note VARCHAR(40))");
        let capture = Capture::new(&server, &[]);
        let (key, folder) = (capture.scratch().join("key"), capture.scratch().join("out"));
        let settings = format!(
            "mask-key-file = {key:?}\n[sinks.out]\nurl = \"file:{}\"\n\
             [[sinks.out.tables]]\nmatch = \"d.masked\"\nmask = {{ note = \"hash\" }}\n",
            folder.display()
        );
        fs::write(&key, "earlier").unwrap();
        let service = Service::start(capture, &server, &settings);

        fs::write(&key, "Jefe").unwrap();
        assert!(service.reload(&settings).ends_with("changes mask-key-file"));
        assert!(service.reload(&settings).ends_with("changes nothing"));
        server.execute("INSERT INTO d.masked VALUES (1, 'what do ya want for nothing?')");
        service.run.wait_for("a hash by the new key", || {
            let files = fs::read_dir(&folder).into_iter().flatten().flatten();
            files
                .flat_map(|it| fs::read_to_string(it.path()))
                .any(|it| it.contains(HASH))
        });
        assert!(!service.run.stderr().contains("Jefe"));
    }
}
