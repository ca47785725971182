//! Every service that this client can ask for. None of them changes a node.

use opcua_core::{RequestMessage, ResponseMessage};
use opcua_types::{self as ua, DateTime, RequestHeader, StatusCode};

pub trait Service: Into<RequestMessage> {
    type Reply;
    const NAME: &str;

    fn header(&mut self) -> &mut RequestHeader;
    fn reply(message: ResponseMessage) -> Result<Self::Reply, StatusCode>;
}

macro_rules! services {
    ($($name:ident: $request:ident -> $reply:ident,)*) => {$(
        impl Service for ua::$request {
            type Reply = ua::$reply;
            const NAME: &str = stringify!($name);

            fn header(&mut self) -> &mut RequestHeader {
                &mut self.request_header
            }

            fn reply(message: ResponseMessage) -> Result<ua::$reply, StatusCode> {
                match (message.response_header().service_result, message) {
                    (status, _) if status.is_bad() => Err(status),
                    (_, ResponseMessage::$name(reply)) => Ok(*reply),
                    _ => Err(StatusCode::BadUnknownResponse),
                }
            }
        }
    )*};
}

services! {
    OpenSecureChannel: OpenSecureChannelRequest -> OpenSecureChannelResponse,
    GetEndpoints: GetEndpointsRequest -> GetEndpointsResponse,
    CreateSession: CreateSessionRequest -> CreateSessionResponse,
    ActivateSession: ActivateSessionRequest -> ActivateSessionResponse,
    CloseSession: CloseSessionRequest -> CloseSessionResponse,
    Browse: BrowseRequest -> BrowseResponse,
    BrowseNext: BrowseNextRequest -> BrowseNextResponse,
    Read: ReadRequest -> ReadResponse,
    HistoryRead: HistoryReadRequest -> HistoryReadResponse,
    CreateSubscription: CreateSubscriptionRequest -> CreateSubscriptionResponse,
    TransferSubscriptions: TransferSubscriptionsRequest -> TransferSubscriptionsResponse,
    DeleteSubscriptions: DeleteSubscriptionsRequest -> DeleteSubscriptionsResponse,
    CreateMonitoredItems: CreateMonitoredItemsRequest -> CreateMonitoredItemsResponse,
    DeleteMonitoredItems: DeleteMonitoredItemsRequest -> DeleteMonitoredItemsResponse,
    Publish: PublishRequest -> PublishResponse,
    Republish: RepublishRequest -> RepublishResponse,
}

/// It gives no time limit, which a server would count from our clock by its own.
pub fn header() -> RequestHeader {
    RequestHeader {
        timestamp: DateTime::now(),
        request_handle: 1,
        ..Default::default()
    }
}
