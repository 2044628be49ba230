//! Reading state from a running app.

use millstream_core::{Error, ErrorKind};

use super::*;

/// Counts each user's clicks in every way that can be queried.
fn app(fixture: &Fixture) -> App {
    let by_user = fixture.clicks.values(Start::Beginning).key_by("by-user", |click| click.user);
    let mut app = App::new("counter");
    app.add(by_user.to(Sink::graph(|graph, clicks: Source<Keyed<u32, Click>>| {
        let [all, by_second, by_session, last] = graph.broadcast(clicks);
        let last = last.process(
            "last",
            ValueState::new("time"),
            |cx: &mut KeyContext<_, ()>, time, click| Ok(time.set(cx, &click.time)?),
        );
        let by_second = by_second.window(Tumbling::seconds(1).grace(Duration::from_secs(5)));
        let by_session = by_session.window(Session::with_gap(Duration::from_secs(5)));
        let windows = by_second.count("by-second").merge(by_session.count("by-session"));
        all.count_by_key("all")
            .map(drop)
            .merge(windows.map(drop))
            .merge(last.map(drop))
            .to(Sink::ignore())
    })));
    app
}

#[tokio::test]
async fn rows_ranges_windows_and_process_states_can_be_read() {
    let fixture = Fixture::new(3).await;
    let mut driver = TestDriver::start(&app(&fixture), &fixture.log).await.unwrap();
    let clicks = (0..20).map(|user| Click { time: 1, user }).chain([Click { time: 1200, user: 7 }]);
    for click in clicks {
        driver.pipe_values(&fixture.clicks, [click]).await.unwrap();
    }
    let stores = driver.stores();
    assert_eq!(stores.get("all", &7u32).await.unwrap(), Some(2u64));
    assert_eq!(stores.get::<u32, u64>("all", &99).await.unwrap(), None);
    assert_eq!(stores.range("all", 6u32..18, 3).await.unwrap(), [(6, 1u64), (7, 2), (8, 1)]);

    for (name, expected) in [("by-second", &[(0, 1u64), (1000, 1)][..]), ("by-session", &[(1, 2)])]
    {
        let windows = stores.windows(name, &7u32).await.unwrap().into_iter();
        assert_eq!(Vec::from_iter(windows.map(|(it, n)| (it.start().as_millis(), n))), expected);
    }
    let last = stores.read("last", &7u32, |state| ValueState::<i64>::new("time").get(state));
    assert_eq!(last.await.unwrap(), Some(1200));

    let problem = |result: Result<Option<u64>, Error>| result.unwrap_err().to_string();
    assert!(problem(stores.get("al", &7u32).await).contains("it has: "));
    assert!(problem(stores.get("all", &7u64).await).contains("are not a u64"));
    assert!(problem(stores.get("by-session", &7u32).await).contains("not plain rows"));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_has_one_owner_and_the_other_instance_names_it() {
    const USERS: u32 = 20;
    let fixture = Fixture::new(4).await;
    fixture.append(&Vec::from_iter((0..USERS).map(|user| Click { time: 1, user }))).await;
    let apps = ["a:1", "b:2"].map(|address| app(&fixture).advertise(address).clone());
    let stores = apps.each_ref().map(App::stores);
    assert_eq!(stores[0].instances().unwrap_err().kind(), ErrorKind::Unavailable);

    // Each user's owner, once both instances agree on it and only the owner answers.
    let owners = async || {
        let mut owners = Vec::new();
        for user in 0..USERS {
            let owner = stores[0].owner("all", &user).await.ok()?;
            let (index, address) = (usize::from(!owner.is_local()), owner.address()?.to_owned());
            stores[index].get::<u32, u64>("all", &user).await.ok()?.filter(|&count| count == 1)?;
            let elsewhere = stores[1 - index].get::<u32, u64>("all", &user).await.err()?;
            owners.push(elsewhere.to_string().ends_with(&address).then_some(address)?);
        }
        Some(owners).filter(|owners| owners.iter().any(|owner| *owner != owners[0]))
    };
    let settled = async {
        while owners().await.is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(stores[1].instances().unwrap().len(), 2);
    };
    tokio::select! {
        ended = apps[0].run(&fixture.log) => panic!("{ended:?}"),
        ended = apps[1].run(&fixture.log) => panic!("{ended:?}"),
        settled = tokio::time::timeout(Duration::from_mins(1), settled) => settled.unwrap(),
    }
}
