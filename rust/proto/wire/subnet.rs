// SPDX-License-Identifier: GPL-2.0

//! The attributes of subnet management, which SMPs carry.

#![expect(missing_docs, reason = "the constants have the specification's names")]

pub const NOTICE: u16 = 0x02;
/// NodeDescription (IBA 14.2.5.2).
pub const NODE_DESCRIPTION: u16 = 0x10;
pub const NODE_INFO: u16 = 0x11;
pub const SWITCH_INFO: u16 = 0x12;
/// GUIDInfo (IBA 14.2.5.5).
pub const GUID_INFO: u16 = 0x14;
pub const PORT_INFO: u16 = 0x15;
/// P_KeyTable (IBA 14.2.5.7).
pub const PKEY_TABLE: u16 = 0x16;
/// SLtoVLMappingTable (IBA 14.2.5.8).
pub const SL_TO_VL_TABLE: u16 = 0x17;
/// VLArbitrationTable (IBA 14.2.5.9).
pub const VL_ARBITRATION: u16 = 0x18;
/// LinearForwardingTable (IBA 14.2.5.10).
pub const LFT: u16 = 0x19;
/// MulticastForwardingTable (IBA 14.2.5.12).
pub const MFT: u16 = 0x1b;
pub const SM_INFO: u16 = 0x20;
/// Mellanox's vendor-specific ExtendedPortInfo.
pub const MELLANOX_PORT_INFO: u16 = 0xff90;

/// Notice, the attribute of a trap.
pub mod notice {
    use crate::proto::wire::{Field, Lid};

    /// Notice:IsGeneric.
    pub const IS_GENERIC: Field<bool> = Field::at(0, 1);
    pub const TYPE: Field<u8> = Field::at(1, 7);
    /// Notice:ProducerType.
    pub const PRODUCER: Field<u32> = Field::at(8, 24);
    /// Notice:TrapNumber.
    pub const TRAP_NUMBER: Field<u16> = Field::at(32, 16);
    /// Notice:IssuerLID.
    pub const ISSUER: Field<Lid> = Field::at(48, 16);

    pub const URGENT: u8 = 1;
    pub const SUBNET_MANAGEMENT: u8 = 3;
    pub const INFORMATIONAL: u8 = 4;

    /// The ProducerType of the Notices that the SM itself issues.
    pub const CLASS_MANAGER: u32 = 4;

    /// Trap 64: the port whose GID is in DataDetails has come into service.
    pub const PORT_ARRIVED: u16 = 64;
    /// Trap 65: the port whose GID is in DataDetails has gone out of service.
    pub const PORT_LEFT: u16 = 65;
    /// Trap 66: the multicast group whose MGID is in DataDetails has been created.
    pub const GROUP_CREATED: u16 = 66;
    /// Trap 67: the multicast group whose MGID is in DataDetails has been deleted.
    pub const GROUP_DELETED: u16 = 67;

    /// Trap 128: a link of a switch has gone up or down.
    pub const LINK_CHANGED: u16 = 128;
    /// The switch's LID in the DataDetails of trap 128.
    pub const SWITCH: Field<Lid> = Field::at(80, 16);

    /// Trap 144: a port's CapabilityMask or its node's NodeDescription has changed.
    pub const LOCAL_CHANGES: u16 = 144;
    /// The port's LID in the DataDetails of trap 144.
    pub const PORT: Field<Lid> = Field::at(96, 16);
    /// OtherLocalChanges in the DataDetails of trap 144.
    pub const OTHER_CHANGES: Field<bool> = Field::at(127, 1);
    /// The new CapabilityMask in the DataDetails of trap 144.
    pub const CAPABILITIES: Field<u32> = Field::at(128, 32);
    /// The flag for a changed NodeDescription in the DataDetails of trap 144.
    pub const DESCRIPTION_CHANGED: Field<bool> = Field::at(175, 1);
}

/// NodeInfo (IBA 14.2.5.3).
pub mod node_info {
    use crate::proto::wire::Field;

    pub const BASE_VERSION: Field<u8> = Field::at(0, 8);
    pub const CLASS_VERSION: Field<u8> = Field::at(8, 8);
    /// NodeInfo:NodeType.
    pub const TYPE: Field<u8> = Field::at(16, 8);
    /// NodeInfo:NumPorts.
    pub const PORTS: Field<u8> = Field::at(24, 8);
    /// NodeInfo:SystemImageGUID.
    pub const SYSTEM_GUID: Field<u64> = Field::at(32, 64);
    /// NodeInfo:NodeGUID.
    pub const NODE_GUID: Field<u64> = Field::at(96, 64);
    /// NodeInfo:PortGUID.
    pub const PORT_GUID: Field<u64> = Field::at(160, 64);
    /// NodeInfo:PartitionCap.
    pub const PARTITION_CAP: Field<u16> = Field::at(224, 16);
    /// NodeInfo:DeviceID.
    pub const DEVICE: Field<u16> = Field::at(240, 16);
    /// NodeInfo:LocalPortNum.
    pub const LOCAL_PORT: Field<u8> = Field::at(288, 8);
    /// NodeInfo:VendorID.
    pub const VENDOR: Field<u32> = Field::at(296, 24);

    /// The NodeType of a channel adapter (CA).
    pub const ADAPTER: u8 = 1;
    pub const SWITCH: u8 = 2;
    pub const ROUTER: u8 = 3;
    /// The VendorID that is the IEEE's value for no organisation. Programs take zero for a device
    /// that is not set up.
    pub const NO_VENDOR: u32 = 0xff_ffff;
}

/// SwitchInfo (IBA 14.2.5.4).
pub mod switch_info {
    use crate::proto::wire::{Field, Lid};

    /// SwitchInfo:LinearFDBCap.
    pub const LINEAR_CAP: Field<u16> = Field::at(0, 16);
    /// SwitchInfo:MulticastFDBCap.
    pub const MULTICAST_CAP: Field<u16> = Field::at(32, 16);
    /// SwitchInfo:LinearFDBTop.
    pub const LINEAR_TOP: Field<Lid> = Field::at(48, 16);
    /// SwitchInfo:LifeTimeValue.
    pub const LIFETIME: Field<u8> = Field::at(88, 5);
    /// SwitchInfo:PortStateChange.
    pub const PORT_STATE_CHANGE: Field<bool> = Field::at(93, 1);

    /// SwitchInfo:PartitionEnforcementCap.
    pub const PARTITION_CAP: Field<u16> = Field::at(112, 16);
    /// SwitchInfo:InboundEnforcementCap.
    pub const INBOUND_ENFORCEMENT_CAP: Field<bool> = Field::at(128, 1);
    /// SwitchInfo:OutboundEnforcementCap.
    pub const OUTBOUND_ENFORCEMENT_CAP: Field<bool> = Field::at(129, 1);

    /// Bytes in a SwitchInfo.
    pub const LEN: usize = 20;
    /// The LFT entry of a LID that has no route.
    pub const NO_ROUTE: u8 = 0xff;
    /// The MulticastFDBCap of softib's switches: the number of MLIDs in an MFT.
    pub const GROUPS: u16 = 1024;
}

/// Mellanox's ExtendedPortInfo, the only attribute that tells FDR10 from QDR.
pub mod mellanox_port_info {
    use crate::proto::wire::Field;

    pub const FDR10_SUPPORTED: Field<bool> = Field::at(63, 1);
    pub const FDR10_ENABLED: Field<bool> = Field::at(95, 1);
    pub const FDR10_ACTIVE: Field<bool> = Field::at(127, 1);
}

/// SMInfo (IBA 14.2.5.13).
pub mod sm_info {
    use crate::proto::wire::{mad::Attribute, Field};

    pub const GUID: Field<u64> = Field::at(0, 64);
    /// SMInfo:ActCount.
    pub const ACTIVITY: Field<u32> = Field::at(128, 32);
    /// SMInfo:SMState.
    pub const STATE: Field<u8> = Field::at(164, 4);

    pub const MASTER: u8 = 3;

    /// The AttributeModifier of a Set by which an SM makes the receiver the master.
    pub const HANDOVER: u32 = 1;
    /// The AttributeModifier of a Set that has the receiver discover the subnet.
    pub const DISCOVER: u32 = 5;

    /// Returns the SMInfo of a master SM whose Priority and SM_Key are zero.
    pub fn of_master(guid: u64, activity: u32) -> Attribute {
        let mut info = [0; 64];
        GUID.set(&mut info, guid);
        ACTIVITY.set(&mut info, activity);
        STATE.set(&mut info, MASTER);
        info
    }
}

/// PortInfo (IBA 14.2.5.6).
pub mod port_info {
    use crate::proto::wire::{Field, Lid};

    /// The GIDPrefix of a port that has been given no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// PortInfo:M_Key.
    pub const M_KEY: Field<u64> = Field::at(0, 64);
    /// PortInfo:GIDPrefix.
    pub const GID_PREFIX: Field<u64> = Field::at(64, 64);
    pub const LID: Field<Lid> = Field::at(128, 16);
    /// PortInfo:MasterSMLID.
    pub const SM_LID: Field<Lid> = Field::at(144, 16);
    /// PortInfo:CapabilityMask.
    pub const CAPABILITIES: Field<u32> = Field::at(160, 32);
    /// PortInfo:M_KeyLeasePeriod, in seconds.
    pub const M_KEY_LEASE: Field<u16> = Field::at(208, 16);
    /// PortInfo:LocalPortNum.
    pub const LOCAL_PORT: Field<u8> = Field::at(224, 8);
    /// PortInfo:LinkWidthEnabled.
    pub const WIDTH_ENABLED: Field<u8> = Field::at(232, 8);
    /// PortInfo:LinkWidthSupported.
    pub const WIDTH_SUPPORTED: Field<u8> = Field::at(240, 8);
    /// PortInfo:LinkWidthActive.
    pub const WIDTH_ACTIVE: Field<u8> = Field::at(248, 8);
    /// PortInfo:LinkSpeedSupported.
    pub const SPEED_SUPPORTED: Field<u8> = Field::at(256, 4);
    /// PortInfo:PortState.
    pub const STATE: Field<u8> = Field::at(260, 4);
    /// PortInfo:PortPhysicalState.
    pub const PHYSICAL_STATE: Field<u8> = Field::at(264, 4);
    /// PortInfo:LinkDownDefaultState.
    pub const DOWN_DEFAULT: Field<u8> = Field::at(268, 4);
    /// PortInfo:M_KeyProtectBits.
    pub const M_KEY_PROTECTION: Field<u8> = Field::at(272, 2);
    pub const LMC: Field<u8> = Field::at(277, 3);
    /// PortInfo:LinkSpeedActive.
    pub const SPEED_ACTIVE: Field<u8> = Field::at(280, 4);
    /// PortInfo:LinkSpeedEnabled.
    pub const SPEED_ENABLED: Field<u8> = Field::at(284, 4);
    /// PortInfo:NeighborMTU.
    pub const NEIGHBOUR_MTU: Field<u8> = Field::at(288, 4);
    /// PortInfo:MasterSMSL.
    pub const SM_SL: Field<u8> = Field::at(292, 4);
    /// PortInfo:VLCap.
    pub const VL_CAP: Field<u8> = Field::at(296, 4);
    /// PortInfo:VLHighLimit.
    pub const VL_HIGH_LIMIT: Field<u8> = Field::at(304, 8);
    /// PortInfo:VLArbitrationHighCap.
    pub const ARBITRATION_HIGH_CAP: Field<u8> = Field::at(312, 8);
    /// PortInfo:VLArbitrationLowCap.
    pub const ARBITRATION_LOW_CAP: Field<u8> = Field::at(320, 8);
    /// PortInfo:MTUCap.
    pub const MTU_CAP: Field<u8> = Field::at(332, 4);
    /// PortInfo:VLStallCount.
    pub const VL_STALL_COUNT: Field<u8> = Field::at(336, 3);
    /// PortInfo:HOQLife.
    pub const HEAD_OF_QUEUE_LIFE: Field<u8> = Field::at(339, 5);
    /// PortInfo:OperationalVLs.
    pub const OPERATIONAL_VLS: Field<u8> = Field::at(344, 4);
    /// PortInfo:PartitionEnforcementInbound.
    pub const INBOUND_ENFORCEMENT: Field<bool> = Field::at(348, 1);
    /// PortInfo:PartitionEnforcementOutbound.
    pub const OUTBOUND_ENFORCEMENT: Field<bool> = Field::at(349, 1);
    /// PortInfo:M_KeyViolations.
    pub const M_KEY_VIOLATIONS: Field<u16> = Field::at(352, 16);
    /// PortInfo:P_KeyViolations.
    pub const PKEY_VIOLATIONS: Field<u16> = Field::at(368, 16);
    /// PortInfo:Q_KeyViolations.
    pub const QKEY_VIOLATIONS: Field<u16> = Field::at(384, 16);
    /// PortInfo:GUIDCap.
    pub const GUID_CAP: Field<u8> = Field::at(400, 8);
    /// PortInfo:ClientReregister.
    pub const CLIENT_REREGISTER: Field<bool> = Field::at(408, 1);
    /// PortInfo:SubnetTimeOut.
    pub const SUBNET_TIMEOUT: Field<u8> = Field::at(411, 5);
    /// PortInfo:RespTimeValue.
    pub const RESPONSE_TIME: Field<u8> = Field::at(419, 5);
    /// PortInfo:LocalPhyErrors and OverrunErrors, four bits each.
    pub const ERROR_THRESHOLDS: Field<u8> = Field::at(424, 8);
    /// PortInfo:CapabilityMask2.
    pub const CAPABILITIES_2: Field<u16> = Field::at(480, 16);

    /// PortInfo:LinkSpeedActive, LinkSpeedExtActive and LinkSpeedExtActive2.
    pub const SPEEDS_ACTIVE: [Field<u8>; 3] = [SPEED_ACTIVE, Field::at(496, 4), Field::at(449, 2)];
    /// PortInfo:LinkSpeedSupported, LinkSpeedExtSupported and LinkSpeedExtSupported2.
    pub const SPEEDS_SUPPORTED: [Field<u8>; 3] =
        [SPEED_SUPPORTED, Field::at(500, 4), Field::at(451, 2)];
    /// PortInfo:LinkSpeedEnabled, LinkSpeedExtEnabled and LinkSpeedExtEnabled2.
    pub const SPEEDS_ENABLED: [Field<u8>; 3] =
        [SPEED_ENABLED, Field::at(507, 5), Field::at(453, 3)];
    /// The value of LinkSpeedExtEnabled by which a Set disables every extended speed.
    pub const NO_EXTENDED_SPEED: u8 = 30;
    /// The value of LinkSpeedExtEnabled by which a Set enables every supported extended speed.
    pub const ALL_EXTENDED_SPEEDS: u8 = 31;

    /// "No state change": the value by which a Set leaves a component such as PortState as it is.
    pub const UNCHANGED: u8 = 0;

    /// Values of [`STATE`].
    pub mod state {
        pub const DOWN: u8 = 1;
        pub const INIT: u8 = 2;
        pub const ARMED: u8 = 3;
        pub const ACTIVE: u8 = 4;
    }

    /// Values of [`PHYSICAL_STATE`].
    pub mod physical {
        pub const SLEEP: u8 = 1;
        pub const POLLING: u8 = 2;
        pub const DISABLED: u8 = 3;
        pub const LINK_UP: u8 = 5;
    }

    /// Bits of [`CAPABILITIES`].
    pub mod capability {
        /// IsSM.
        pub const IS_SM: u32 = 1 << 1;
        /// IsTrapSupported.
        pub const TRAPS: u32 = 1 << 3;
        /// IsSLMappingSupported.
        pub const SL_MAPPING: u32 = 1 << 6;
        /// The port's kernel has an embedded SM. The specification reserves this bit, and only an
        /// embedded SM is shown it.
        pub const CANDIDATE: u32 = 1 << 0;
        /// IsSystemImageGUIDSupported.
        pub const SYSTEM_GUID: u32 = 1 << 11;
        /// IsExtendedSpeedsSupported.
        pub const EXTENDED_SPEEDS: u32 = 1 << 14;
        /// IsCapabilityMask2Supported.
        pub const SECOND_MASK: u32 = 1 << 15;
        /// IsCommunicationManagementSupported.
        pub const CONNECTION_MANAGER: u32 = 1 << 16;
        /// IsCapabilityMaskNoticeSupported.
        pub const CAPABILITY_NOTICE: u32 = 1 << 22;
        /// IsClientReregistrationSupported.
        pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
        /// IsOtherLocalChangesNoticeSupported.
        pub const LOCAL_CHANGES_NOTICE: u32 = 1 << 26;
    }

    /// Bits of [`CAPABILITIES_2`].
    pub mod capability_2 {
        pub const WIDTH_2X: u16 = 1 << 4;
        pub const HDR: u16 = 1 << 5;
        pub const NDR: u16 = 1 << 10;
        pub const EXTENDED_SPEEDS_2: u16 = 1 << 11;
        pub const XDR: u16 = 1 << 12;
    }
}
