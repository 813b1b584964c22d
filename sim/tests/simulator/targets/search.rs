use std::collections::BTreeMap;

use binspool_sim::targets::{Target, TargetKind};
use binspool_sinks::elasticsearch::client::SearchClient;
use binspool_sinks::elasticsearch::transport::SearchTransport;
use binspool_tests::OpenSearch;
use binspool_tests::SearchNode;
use serde_json::{Value, json};

use super::{filled, server_url};

#[test]
fn the_model_answers_as_opensearch_does() {
    let real = OpenSearch::start();
    let mut connection = SearchClient::new(&server_url(&real.url()), None)
        .connect()
        .unwrap();
    for (seed, target) in filled(TargetKind::Search, |plan| plan.mix.ddl != 0).take(8) {
        let Target::Search(model) = target else {
            unreachable!()
        };
        let model = model.borrow();
        // The model cuts a scroll into other pages.
        for (request, (status, body)) in model
            .journal
            .iter()
            .flatten()
            .filter(|it| it.0.path != "/_search/scroll")
        {
            let found = connection
                .exchange(
                    request.method.clone(),
                    &request.path,
                    request.body.clone().into(),
                )
                .unwrap();
            let (wanted, answer): (Value, Value) = (
                serde_json::from_str(body).unwrap(),
                serde_json::from_slice(&found.body).unwrap(),
            );
            let context = format!(
                "seed {seed}: {request:?}\nthe model says {wanted}\nthe cluster says {answer}"
            );
            assert_eq!(*status, found.status, "{context}");
            assert!(*status == 404 || is_within(&wanted, &answer), "{context}");
        }
        real.request("POST /_refresh", "");
        let all = real.request("POST /binspool.*/_search", r#"{"size":10000}"#);
        let hits = all["hits"]["hits"].as_array().unwrap().iter();
        let found: BTreeMap<_, _> = hits
            .map(|hit| {
                (
                    json!([
                        hit["_index"].as_str().unwrap().split(".r-").next(),
                        hit["_id"]
                    ])
                    .to_string(),
                    hit["_source"].clone(),
                )
            })
            .collect();
        let documents = model
            .documents()
            .into_iter()
            .flat_map(|(index, documents)| {
                documents.into_iter().map(move |(id, source)| {
                    (
                        json!([index, id]).to_string(),
                        serde_json::from_str::<Value>(&source).unwrap(),
                    )
                })
            });
        assert_eq!(documents.collect::<BTreeMap<_, _>>(), found, "seed {seed}");
        real.request("DELETE /binspool*", "");
    }
}

/// Whether the cluster's answer has all that the model's has.
fn is_within(wanted: &Value, found: &Value) -> bool {
    match (wanted, found) {
        (Value::Object(wanted), _) => {
            wanted
                .iter()
                .all(|(key, wanted)| match (&**key, &found[key]) {
                    ("_scroll_id" | "_shards", found) => !found.is_null(),
                    ("hits", Value::Array(found)) => wanted
                        .as_array()
                        .unwrap()
                        .iter()
                        .all(|hit| found.iter().any(|it| it["_id"] == hit["_id"])),
                    (_, found) => is_within(wanted, found),
                })
        }
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(a, b)| is_within(a, b))
        }
        _ => wanted == found,
    }
}
