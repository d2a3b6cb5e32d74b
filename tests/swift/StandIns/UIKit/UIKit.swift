@_exported import Foundation

@MainActor public class UIApplication {
    public static let didBecomeActiveNotification = Notification.Name("standInActive")
    public static let willResignActiveNotification = Notification.Name("standInInactive")
    public static let didReceiveMemoryWarningNotification = Notification.Name("standInMemory")
}
