//! A link to a coordinator that can be cut without either end being told.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    pub address: String,
    pub is_cut: watch::Sender<bool>,
    _runtime: tokio::runtime::Runtime,
}

impl Relay {
    pub fn to(target: String) -> Self {
        let (runtime, (is_cut, cut)) = (tokio::runtime::Runtime::new().unwrap(), watch::channel(false));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, target.clone(), cut.clone()));
            }
        });
        Self { address, is_cut, _runtime: runtime }
    }
}

async fn carry(mut near: TcpStream, target: String, mut cut: watch::Receiver<bool>) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    tokio::select! {
        biased;
        _ = cut.wait_for(|&cut| cut) => {}
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
    }
    // Both ends stay open and hear nothing, until the link is back.
    let _ = cut.wait_for(|&cut| !cut).await;
}
