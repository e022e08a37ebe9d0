//! A gRPC service with one method of each kind, and a server that implements it.
//!
//! Include with `#[path = "../support/shop/mod.rs"] mod shop;`.
//!
//! `generated.rs` is checked in so that building needs no `protoc`. To make it again, pass
//! `protox::compile(["shop.proto"], ["."])?` to
//! `tonic_prost_build::configure().bytes(".").compile_fds(..)`.

#![allow(dead_code, unused_imports, reason = "each user needs only some of it")]

use std::net::Ipv4Addr;

use tokio::net::TcpListener;
use tokio_stream::StreamExt;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

include!("generated.rs");

pub use shop_client::ShopClient;
pub use shop_server::{Shop, ShopServer};

pub fn item(name: &str) -> Item {
    Item {
        name: name.to_owned(),
        ..Item::default()
    }
}

/// A free loopback port for `Server::serve_with_incoming`, and its URL.
pub async fn listen() -> (TcpIncoming, String) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (TcpIncoming::from(listener).with_nodelay(Some(true)), url)
}

/// Answers every call with what it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Echo;

#[tonic::async_trait]
impl Shop for Echo {
    type ListItemsStream = BoxStream<Item>;
    type HaggleStream = Streaming<Item>;

    async fn get_item(&self, request: Request<Item>) -> Result<Response<Item>, Status> {
        Ok(request.into_inner().into())
    }

    /// One item, whose name is all the names joined.
    async fn place_order(
        &self,
        request: Request<Streaming<Item>>,
    ) -> Result<Response<Item>, Status> {
        let (mut items, mut order) = (request.into_inner(), Item::default());
        while let Some(item) = items.try_next().await? {
            order.name += &item.name;
        }
        Ok(order.into())
    }

    /// The item, three times.
    async fn list_items(
        &self,
        request: Request<Item>,
    ) -> Result<Response<BoxStream<Item>>, Status> {
        let items = tokio_stream::iter(vec![request.into_inner(); 3]);
        Ok(Response::new(Box::pin(items.map(Ok))))
    }

    /// Each item, as soon as it arrives.
    async fn haggle(
        &self,
        request: Request<Streaming<Item>>,
    ) -> Result<Response<Streaming<Item>>, Status> {
        Ok(request.into_inner().into())
    }
}
