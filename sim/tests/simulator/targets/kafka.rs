use std::collections::{BTreeMap, BTreeSet};

use binspool_formats::Record;
use binspool_io::tls::SslMode;
use binspool_sim::targets::kafka::{Answer, CHECKPOINT_TOPIC, Cluster, Request};
use binspool_sim::targets::{Target, TargetKind};
use binspool_sinks::kafka::client::{Brokers, FIRST_BATCH_SIZE, KafkaClient};
use binspool_sinks::kafka::transport::KafkaTransport;
use binspool_tests::{Broker, wait_until};

use super::{filled, server_url};

#[test]
fn the_model_answers_as_kafka_does() {
    let broker = Broker::start(&[]);
    let client = KafkaClient {
        spill_dir: "unused".into(),
        batch_size: std::sync::Arc::new(FIRST_BATCH_SIZE.into()),
        brokers: Brokers {
            settings: Vec::new(),
            url: server_url(&broker.url()),
            mode: SslMode::Disabled,
            sasl: None,
        },
    };
    let clusters =
        filled(TargetKind::Kafka, |plan| plan.sinks[0].has_rivals).filter_map(|(seed, target)| {
            let Target::Kafka(cluster) = target else {
                unreachable!()
            };
            let cluster = cluster.take();
            let count = |is_such: fn(&(Request, Answer)) -> bool| {
                cluster
                    .journal
                    .iter()
                    .flatten()
                    .filter(|it| is_such(it))
                    .count()
            };
            // A real producer is slow to start.
            let suits = count(|it| it.1 == Answer::Refused) > 0
                && count(|it| matches!(it.0, Request::InitProducer)) < 10;
            suits.then_some((seed, cluster))
        });
    for (seed, cluster) in clusters.take(3) {
        replay(&client, &cluster, &format!("s{seed}."));
        let dump = broker
            .dump(&format!("s{seed}[.]binspool.*"))
            .finish()
            .stdout;
        let mut found: Vec<_> = dump
            .lines()
            .map(|line| line.split_once('\t').unwrap().1.to_owned())
            .collect();
        let text = |json: &Option<Vec<u8>>| {
            String::from_utf8(json.clone().unwrap_or(b"null".into())).unwrap()
        };
        let messages = cluster
            .committed
            .iter()
            .filter(|it| it.topic != CHECKPOINT_TOPIC);
        let lines = messages.map(|it| {
            format!(
                r#"{{"topic":"s{seed}.{}","key":{},"value":{}}}"#,
                it.topic,
                text(&it.key),
                text(&it.value)
            )
        });
        let mut wanted: Vec<_> = lines.collect();
        found.sort();
        wanted.sort();
        assert_eq!(wanted, found, "seed {seed}");
    }
}

fn replay(client: &KafkaClient, cluster: &Cluster, prefix: &str) {
    let checkpoints = [prefix, CHECKPOINT_TOPIC].concat();
    let mut admin = client.producer("admin").unwrap();
    let mut reader = client.reader(&checkpoints).unwrap();
    let (mut producers, mut open) = (BTreeMap::new(), BTreeSet::new());
    for (request, wanted) in cluster.journal.iter().flatten() {
        let context = format!("{prefix} {request:?} gives {wanted:?}");
        let is_accepted = match request {
            // A broker learns of a topic, and of a transaction's end, a moment after the answer.
            Request::HasTopic | Request::Offsets | Request::LastValue(_) => {
                wait_until(&context, || {
                    let found = match request {
                        Request::HasTopic => reader.has_topic().map(Answer::Is),
                        Request::LastValue(start) => reader.last_value(*start).map(Answer::Value),
                        _ => reader.offsets().map(|offsets| Answer::Number(offsets.end)),
                    };
                    found.as_ref() == Ok(wanted)
                });
                continue;
            }
            Request::Topics => {
                wait_until(&context, || {
                    let all = reader.topics().unwrap();
                    Answer::Names(
                        all.iter()
                            .filter_map(|it| Some(it.strip_prefix(prefix)?.to_owned()))
                            .collect(),
                    ) == *wanted
                });
                continue;
            }
            Request::Scan(topic) => {
                let Answer::Records(messages) = wanted else {
                    unreachable!()
                };
                wait_until(&context, || {
                    let mut found = Vec::new();
                    let scanned = reader.scan(&[prefix, topic].concat(), "", &mut |it| {
                        found.push([it.key, it.value].map(|bytes| bytes.map(<[u8]>::to_vec)));
                        Ok(())
                    });
                    scanned.is_ok()
                        && found
                            .into_iter()
                            .eq(messages.iter().map(|it| [it.key.clone(), it.value.clone()]))
                });
                continue;
            }
            Request::CreateTopic(name) => {
                let is_new = admin.create_topic(&[prefix, name].concat(), Some(1), &[]);
                assert_eq!(is_new.map(Answer::Is).as_ref(), Ok(wanted), "{context}");
                continue;
            }
            Request::InitProducer => {
                producers.insert(
                    producers.len() as u64 + 1,
                    client.producer(&checkpoints).unwrap(),
                );
                continue;
            }
            Request::Produce(epoch, messages) => {
                let producer = producers.get_mut(epoch).unwrap();
                let begun = if open.insert(epoch) {
                    producer.begin()
                } else {
                    Ok(())
                };
                let mut records = messages.iter().map(|it| {
                    let record = Record {
                        topic: &[prefix, &it.topic].concat(),
                        key: it.key.as_deref(),
                        value: it.value.as_deref(),
                    };
                    producer.send(&record, Some(0), &[])
                });
                begun.is_ok() && records.all(|sent| sent.is_ok()) && producer.flush().is_ok()
            }
            Request::End {
                epoch,
                commits: true,
            } => open.remove(epoch) && producers.get_mut(epoch).unwrap().commit().is_ok(),
            Request::End { epoch, .. } => {
                if open.remove(epoch) {
                    producers.get_mut(epoch).unwrap().abort();
                }
                continue;
            }
        };
        assert_eq!(is_accepted, *wanted == Answer::Done, "{context}");
    }
}
