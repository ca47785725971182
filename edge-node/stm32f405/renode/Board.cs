// What the firmware uses of the STM32F405, and Renode 1.16 does not model. These follow our own
// reading of the reference manual, so they exercise the drivers but cannot vouch for them.
using Antmicro.Renode.Core;
using Antmicro.Renode.Peripherals.Bus;
using Antmicro.Renode.Peripherals.Memory;
using Antmicro.Renode.Peripherals.MTD;

namespace Antmicro.Renode.Peripherals.Bsfg
{
    // One stream of a DMA controller, moving bytes from a peripheral into a ring.
    public class CircularStream : IDoubleWordPeripheral, IKnownSize, IGPIOReceiver
    {
        public CircularStream(IMachine machine) { bus = machine.GetSystemBus(this); }

        public long Size => 0x18;

        public void Reset() { registers = new uint[6]; }

        public uint ReadDoubleWord(long offset) => registers[offset / 4];

        public void WriteDoubleWord(long offset, uint value)
        {
            registers[offset / 4] = value;
            if(offset / 4 == Count) length = value;
        }

        public void OnGPIO(int number, bool isRequested)
        {
            if(!isRequested || registers[Control] != Channel4 + Increment + Circular + Enabled) return;
            var left = registers[Count];
            bus.WriteByte(registers[Ring] + length - left, (byte)bus.ReadDoubleWord(registers[Source]));
            registers[Count] = left > 1 ? left - 1 : length;
        }

        const int Control = 0, Count = 1, Source = 2, Ring = 3;
        const uint Channel4 = 4 << 25, Increment = 1 << 10, Circular = 1 << 8, Enabled = 1;
        readonly IBusController bus;
        uint[] registers = new uint[6];
        uint length;
    }

    // Adds the brown-out level to the option bytes. It is off on a new chip.
    public class FlashWithBrownOut : STM32F4_FlashController
    {
        public FlashWithBrownOut(IMachine machine, MappedMemory flash, ArrayMemory options) : base(machine, flash)
        {
            this.options = options;
            options.WriteDoubleWord(0, 0xAAEC);
        }

        // As for the highest level of read protection.
        public bool AreOptionsFixed { get; set; }

        public override void Reset()
        {
            base.Reset();
            level = (options?.ReadDoubleWord(0) ?? Level) & Level;
        }

        public override uint ReadDoubleWord(long offset)
        {
            var value = base.ReadDoubleWord(offset);
            return offset == OptionControl ? value & ~Level | level : value;
        }

        public override void WriteDoubleWord(long offset, uint value)
        {
            if(offset == OptionControl && (base.ReadDoubleWord(offset) & Lock) == 0)
            {
                level = value & Level;
                if((value & Start) != 0 && !AreOptionsFixed) options.WriteDoubleWord(0, value & 0xFFFC);
            }
            base.WriteDoubleWord(offset, value);
        }

        const long OptionControl = 0x14;
        const uint Lock = 1, Start = 2, Level = 0xC;
        readonly ArrayMemory options;
        uint level = Level;
    }

    // Timer 11, capturing the divided crystal while it counts the internal oscillator.
    public class CrystalMeter : IDoubleWordPeripheral, IWordPeripheral, IKnownSize
    {
        public CrystalMeter(IMachine machine) { }

        // Zero for a board without one.
        public uint CrystalKhz { get; set; }

        public long Size => 0x400;

        public void Reset() { }

        public uint ReadDoubleWord(long offset)
        {
            if(CrystalKhz == 0) return 0;
            if(offset == Status) return Captured;
            return offset == Capture ? (uint)(++captures * 31 * 8 * 16000 / CrystalKhz) & 0xFFFF : 0;
        }

        public ushort ReadWord(long offset) => (ushort)ReadDoubleWord(offset);

        public void WriteDoubleWord(long offset, uint value) { }

        public void WriteWord(long offset, ushort value) { }

        const long Status = 0x10, Capture = 0x34;
        const uint Captured = 2;
        ulong captures;
    }
}
